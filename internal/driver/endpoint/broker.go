package endpoint

// Broker is a kind of broker.
type Broker int

// The kinds of broker.
const (
	Unknown Broker = iota
	Memory
	RabbitMQ
	NATS
	Kafka
)

// BrokerOf returns the kind of broker that the scheme of the first URL names.
func BrokerOf(urls []string) Broker {
	if len(urls) == 0 {
		return Unknown
	}
	switch Scheme(urls[0]) {
	case "memory":
		return Memory
	case "amqp", "amqps":
		return RabbitMQ
	case "nats", "tls", "ws", "wss":
		return NATS
	case "kafka", "kafkas", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl":
		return Kafka
	}
	return Unknown
}

// Schemes completes the sentence "the URL must start with".
const Schemes = "amqp://, nats:// or kafka://, or with TLS amqps://, tls:// or kafkas://"
