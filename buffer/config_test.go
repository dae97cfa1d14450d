package buffer_test

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/buffer"
	"github.com/holdfast/holdfast/internal/testkit/check"
)

func TestABadSettingIsRefusedByName(t *testing.T) {
	for want, cfg := range map[string]buffer.Config{
		"Size is -1":                 {Size: new(-1)},
		"MaxBytes is -1":             {MaxBytes: -1},
		"MaxAge is -1s":              {MaxAge: -time.Second},
		"WhenFull is 4":              {WhenFull: 4},
		"Wait is -1s":                {Wait: -time.Second},
		"SendTimeout is -1s":         {SendTimeout: -time.Second},
		"Async is set, but Size 0":   {Size: new(0), Async: true},
		"FromStart is set, but Size": {Size: new(0), FromStart: true},
		"WhenFull is set, but Size":  {Size: new(0), WhenFull: buffer.Block},
	} {
		_, err := buffer.New(behaviour(working), cfg)
		check.Names(t, err, want)
	}
	check.Names(t, buffer.Config{MaxBytes: -1, Wait: -1}.Validate(), "MaxBytes", "Wait")
	_, err := buffer.New(nil, buffer.Config{})
	check.Names(t, err, "publisher is nil")
}
