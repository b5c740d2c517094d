package dial

import "encoding/binary"

// Where the header's fields are, and the values that matter here.
const (
	procedureOffset = 12
	serialOffset    = 20
	statusOffset    = 27 // the low byte

	typeReply  = 1
	typeStream = 3
	statusOK   = 0
	statusMore = 2

	procOpenConsole = 201
	procVolUpload   = 208
	procVolDownload = 209
)

// sequencer puts the packets of each transfer in the order that go-libvirt assumes: the reply to
// the call, the data, and one packet that ends it. The daemon sends the reply from one thread and
// the data from another, so on a busy host the data can come first. go-libvirt would then take it
// for the reply, return too few bytes without an error, and deadlock on what follows.
type sequencer struct {
	transfers map[uint32]*transfer
	ready     [][]byte
}

type transfer struct {
	replied, ended bool
	early          [][]byte
}

// next returns the next packet to hand on, calling read for more.
func (s *sequencer) next(read func() ([]byte, error)) ([]byte, error) {
	for len(s.ready) == 0 {
		packet, err := read()
		if err != nil {
			return nil, err
		}
		s.admit(packet)
	}
	packet := s.ready[0]
	s.ready = s.ready[1:]
	return packet, nil
}

func (s *sequencer) admit(packet []byte) {
	procedure := binary.BigEndian.Uint32(packet[procedureOffset:])
	if procedure != procOpenConsole && procedure != procVolUpload && procedure != procVolDownload {
		s.ready = append(s.ready, packet)
		return
	}
	serial := binary.BigEndian.Uint32(packet[serialOffset:])
	if s.transfers == nil {
		s.transfers = map[uint32]*transfer{}
	}
	if s.transfers[serial] == nil {
		s.transfers[serial] = new(transfer)
	}
	t := s.transfers[serial]
	switch {
	case t.ended:
	case t.replied:
		s.ready = append(s.ready, packet)
		t.ended = packet[statusOffset] != statusMore || len(packet) == headerSize
	case packet[typeOffset] == typeStream:
		t.early = append(t.early, packet)
	default:
		s.ready = append(s.ready, packet)
		t.replied, t.ended = true, packet[statusOffset] != statusOK
		for _, early := range t.early {
			s.admit(early)
		}
		t.early = nil
	}
}
