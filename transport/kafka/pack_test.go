package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/testkit/check"
)

func drawRecords(t *rapid.T) []record {
	part := rapid.OneOf(rapid.Just[[]byte](nil), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	header := rapid.Custom(func(t *rapid.T) protocol.Header {
		return protocol.Header{Key: rapid.SampledFrom([]string{"", "a", "ü"}).Draw(t, "name"), Value: part.Draw(t, "value")}
	})
	return rapid.SliceOfN(rapid.Custom(func(t *rapid.T) record {
		return record{key: part.Draw(t, "key"), value: part.Draw(t, "value"), headers: rapid.SliceOfN(header, 0, 70).Draw(t, "headers")}
	}), 1, 70).Draw(t, "records")
}

func packAll(t *rapid.T, records []record, compression protocol.Attributes) []byte {
	var all []encoded
	for _, r := range records {
		all = append(all, r.encode())
	}
	packed, err := pack(all, compression, &identity{producer: 7}, 3)
	if err != nil {
		t.Fatal(err)
	}
	return packed
}

// sameBytes tells null from empty.
func sameBytes(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }

func sameRecord(a, b record) bool {
	return sameBytes(a.key, b.key) && sameBytes(a.value, b.value) &&
		slices.EqualFunc(a.headers, b.headers, func(a, b protocol.Header) bool { return a.Key == b.Key && sameBytes(a.Value, b.Value) })
}

func TestABatchIsReadAlikeByHoldfastAndKafkaGo(t *testing.T) {
	check.Seed(t, 100)
	rapid.Check(t, func(t *rapid.T) {
		want := drawRecords(t)
		packed := packAll(t, want, rapid.SampledFrom(slices.Sorted(maps.Values(codecs))).Draw(t, "compression"))
		ours, err := (&batches{data: packed[4:]}).unpack(0, maxInflatedBytes)
		if err != nil || !slices.EqualFunc(ours.records, want, sameRecord) {
			t.Fatalf("Holdfast read %+v, %v", ours.records, err)
		}
		var set protocol.RecordSet
		if _, err := set.ReadFrom(bytes.NewReader(packed)); err != nil {
			t.Fatal(err)
		}
		for i := range want {
			raw, err := set.Records.ReadRecord()
			if err != nil {
				t.Fatal(err)
			}
			key, _ := readBytes(raw.Key)
			value, _ := readBytes(raw.Value)
			if got := (record{key: key, value: value, headers: raw.Headers}); !sameRecord(got, want[i]) || raw.Offset != int64(i) || !raw.Time.Equal(ours.records[i].time) {
				t.Fatalf("kafka-go read record %d as %+v", i, raw)
			}
		}
		if _, err := set.Records.ReadRecord(); !errors.Is(err, io.EOF) {
			t.Fatalf("after the last record: %v", err)
		}
	})
}

func TestABatchThatIsCutShortOrGarbledGivesAllOfItsRecordsOrAnError(t *testing.T) {
	check.Seed(t, 200)
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		b := packAll(t, records, 0)[4:]
		at, cut := rapid.IntRange(headerBytes, len(b)-1).Draw(t, "place"), rapid.Bool().Draw(t, "cut")
		if b[at] = rapid.Byte().Draw(t, "byte"); cut {
			b = b[:at]
		}
		binary.BigEndian.PutUint32(b[checksumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
		h, _ := readHeader(b)
		if got, err := readBatch(b, h, maxInflatedBytes); err == nil && (cut || len(got) != len(records)) {
			t.Fatalf("it gave %d of %d records, and no error", len(got), len(records))
		}
	})
}

func readBytes(b protocol.Bytes) ([]byte, error) {
	if b == nil {
		return nil, nil
	}
	defer b.Close()
	all := make([]byte, b.Len())
	if _, err := io.ReadFull(b, all); err != nil {
		return nil, io.ErrUnexpectedEOF
	}
	return all, nil
}
