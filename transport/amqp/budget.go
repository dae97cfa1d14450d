package amqp

// budget is what a consumer's feeds share to keep to its PrefetchBytes.
type budget struct{}
