package dial

import (
	"encoding/binary"
	"io"
	"strings"
	"testing"
)

func TestTransfersArriveInOrder(t *testing.T) {
	packet := func(procedure, serial uint32, kind, status byte, payload string) []byte {
		p := make([]byte, headerSize)
		binary.BigEndian.PutUint32(p[procedureOffset:], procedure)
		binary.BigEndian.PutUint32(p[serialOffset:], serial)
		p[typeOffset], p[statusOffset] = kind, status
		return append(p, payload...)
	}
	packets := map[string][]byte{
		"reply":   packet(procVolDownload, 1, typeReply, statusOK, ""),
		"refusal": packet(procVolDownload, 1, typeReply, 1, "no"),
		"a":       packet(procVolDownload, 1, typeStream, statusMore, "a"),
		"b":       packet(procVolDownload, 1, typeStream, statusMore, "b"),
		"end":     packet(procVolDownload, 1, typeStream, statusMore, ""),
		"error":   packet(procVolDownload, 1, typeStream, 1, "broken"),
		"other":   packet(14, 2, typeReply, statusOK, ""),
	}
	for sent, want := range map[string]string{
		"reply a b end":       "reply a b end",
		"a other reply b end": "other reply a b end",
		"a b end reply":       "reply a b end",
		"reply a error end":   "reply a error",
		"end refusal other":   "refusal other",
	} {
		var order sequencer
		var got []string
		queue := strings.Fields(sent)
		read := func() ([]byte, error) {
			if len(queue) == 0 {
				return nil, io.EOF
			}
			defer func() { queue = queue[1:] }()
			return packets[queue[0]], nil
		}
		for p, err := order.next(read); err == nil; p, err = order.next(read) {
			for name, known := range packets {
				if string(known) == string(p) {
					got = append(got, name)
				}
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q came out as %q, want %q", sent, got, want)
		}
	}
}
