package doctor_test

import (
	"context"
	"log"
	"os"

	"github.com/holdfast/holdfast/eventbus/doctor"
	"github.com/holdfast/holdfast/transport/amqp"
)

func ExampleRun() {
	t, err := amqp.New(amqp.Config{URLs: []string{os.Getenv("AMQP_URL")}, Namespace: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	report, err := doctor.Run(context.Background(), t, doctor.Config{ManagementURL: os.Getenv("MANAGEMENT_URL")})
	if err != nil {
		log.Fatal(err) // a bad setting, or the context ended
	}
	for _, f := range report.Failures() {
		log.Printf("%s: %q; see %q. %s", f.Check, f.Detail, f.Setting, f.Fix)
	}
}
