// Package progress carries news of long operations to whoever shows it.
package progress

// Kind says what an Event reports.
type Kind int

const (
	// Step is what the subject is doing now. It replaces the previous step.
	Step Kind = iota
	// Done ends the subject's work, successfully.
	Done
	// Failed ends the subject's work. The error itself travels separately.
	Failed
	// Notice is something the user should know that is not a step.
	Notice
)

// Event is one piece of news about a machine, image, volume or network.
type Event struct {
	Kind Kind
	// Subject is a machine's name, or a label such as "image debian:13".
	Subject string
	Text    string
	// Bytes and Total measure a transfer. Total is 0 when it is not known.
	Bytes, Total int64
}

// Sink receives events, from several goroutines at once. A nil Sink drops them.
type Sink func(Event)

// Send delivers e.
func (s Sink) Send(e Event) {
	if s != nil {
		s(e)
	}
}

// Step reports what subject is doing now.
func (s Sink) Step(subject, text string) { s.Send(Event{Kind: Step, Subject: subject, Text: text}) }

// Finish ends subject's work: with text if ok, else as a failure.
func (s Sink) Finish(subject, text string, ok bool) {
	if !ok {
		s.Send(Event{Kind: Failed, Subject: subject, Text: "failed"})
		return
	}
	s.Send(Event{Kind: Done, Subject: subject, Text: text})
}
