// Package pb stands for the reader's generated messages. It is compiled, and never run.
package pb

import "google.golang.org/protobuf/proto"

type Order struct {
	proto.Message
	Id string
}
