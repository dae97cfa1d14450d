package redact_test

import (
	"fmt"

	"github.com/holdfast/holdfast/middleware/redact"
	"github.com/holdfast/holdfast/transport"
)

// A view hides the usual secrets and the policy's own fields, in the body, the headers and any text about the event.
func ExamplePolicy_View() {
	policy := redact.Policy{Fields: []string{"email"}} // a bus takes it as Config.Redact
	view := policy.View(&transport.Message{
		Topic:   "user.signed-up",
		Headers: map[string]string{"authorization": "Bearer 5f2c9a71", "tenant": "acme"},
		Body:    []byte(`{"email":"ada@example.com","name":"Ada","password":"correct horse"}`),
	})

	fmt.Println(view.Body)
	fmt.Println(view.Headers)
	fmt.Println(view.Text("no mailbox for ada@example.com"))
	// Output:
	// {"email":"[redacted]","name":"Ada","password":"[redacted]"}
	// map[authorization:[redacted] tenant:acme]
	// no mailbox for [redacted]
}
