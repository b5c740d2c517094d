package sim

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// failure is an error as the API sends it. Any other error is sent as a 500.
type failure struct {
	code    int
	message string
	fields  map[string]string
	// bare failures come from the HTTP server and not from the API behind it:
	// message is the status line's reason, and body is all of the body.
	bare bool
	body string
}

func (f *failure) Error() string { return strings.TrimSuffix(f.message, "\n") }

var (
	errInterrupted = errors.New("received interrupt")
	// errDropped closes the connection without a reply.
	errDropped = errors.New("connection dropped")
)

func die(format string, args ...any) error {
	return &failure{code: http.StatusInternalServerError, message: fmt.Sprintf(format, args...) + "\n"}
}

func badParams(fields map[string]string) error {
	return &failure{code: http.StatusBadRequest, message: "Parameter verification failed.\n", fields: fields}
}

func badParam(name, format string, args ...any) error {
	return badParams(map[string]string{name: fmt.Sprintf(format, args...)})
}

func forbidden(detail string) error {
	if detail != "" {
		detail = " (" + detail + ")"
	}
	return &failure{code: http.StatusForbidden, message: "Permission check failed" + detail + "\n"}
}

func bare(code int, reason string) error { return &failure{code: code, message: reason, bare: true} }

func unsupported(reason string) error {
	return &failure{code: http.StatusNotImplemented, message: reason, bare: true, body: reason}
}

func errUnreachable() error { return bare(595, "Connection refused") }

func asFailure(err error) *failure {
	var f *failure
	if errors.As(err, &f) {
		return f
	}
	return &failure{code: http.StatusInternalServerError, message: err.Error() + "\n"}
}
