package api

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Kind sorts failures by what a caller can do about them. Proxmox answers
// nearly all of them with status 500, so most are told by their wording.
type Kind int

// The kinds of failure.
const (
	// Refused is any failure of no other kind.
	Refused Kind = iota
	// Unreached means that the request never got to the code that would act on it.
	Unreached
	// Uncertain means that the request may have been carried out, or may yet be.
	Uncertain
	// Busy means that a lock was held, and may be free later.
	Busy
	// Missing means that the object is not there. A guest may be on another node.
	Missing
	// Exists means that the id or name is taken.
	Exists
	// Stale means that the configuration changed since its digest was read.
	Stale
	// Denied means that the login is good, and lacks a privilege.
	Denied
	// Unauthorized means that the login is not good.
	Unauthorized
)

// The statuses with which the server's proxy reports on the next hop.
const (
	statusNoConnection = 595
	statusNoReply      = 596
	statusBrokenReply  = 597
)

// Error is a failed request.
type Error struct {
	Kind         Kind
	Method, Path string
	// Status is 0 if no reply came.
	Status  int
	Message string
	// Fields holds what was wrong with each parameter.
	Fields map[string]string
	cause  error
}

func (e *Error) Error() string {
	text := e.Message
	for _, key := range slices.Sorted(maps.Keys(e.Fields)) {
		text += fmt.Sprintf("; %s: %s", key, e.Fields[key])
	}
	path, err := url.PathUnescape(e.Path)
	if err != nil {
		path = e.Path
	}
	if e.Status == 0 {
		return text
	}
	return fmt.Sprintf("%s (%s %s: status %d)", text, e.Method, path, e.Status)
}

func (e *Error) Unwrap() error { return e.cause }

// TaskError is a task that ended in failure.
type TaskError struct {
	Kind Kind
	Task Task
	// Exit is the task's own last word, and Log the lines that explain it.
	Exit string
	Log  []string
}

func (e *TaskError) Error() string {
	text := fmt.Sprintf("%s (task %s on node %s)", e.Exit, e.Task.Type(), e.Task.Node())
	for _, line := range e.Log {
		text += "\n  " + line
	}
	return text
}

// Is reports whether err is a failed request or task of this kind.
func Is(err error, kind Kind) bool {
	var request *Error
	var task *TaskError
	return errors.As(err, &request) && request.Kind == kind || errors.As(err, &task) && task.Kind == kind
}

// IsUncertain reports whether the write that gave err may have happened, or may
// yet. The caller must look before it acts again.
func IsUncertain(err error) bool { return Is(err, Uncertain) }

// Says reports whether the server's own words in err include phrase.
func Says(err error, phrase string) bool {
	var request *Error
	var task *TaskError
	return errors.As(err, &request) && strings.Contains(request.Error(), phrase) ||
		errors.As(err, &task) && strings.Contains(task.Error(), phrase)
}

var (
	busyWords    = regexp.MustCompile(`can't lock file|got lock request timeout|\b(VM|CT)( \d+)? is locked`)
	quorumWords  = regexp.MustCompile(`no quorum|/etc/pve/.*Permission denied`)
	missingWords = regexp.MustCompile(`does not exist|unable to find configuration file|no such (task|resource|VM|logical volume)`)
	vmListPath   = regexp.MustCompile(`^/nodes/[^/]+/qemu$`)
	staleWords   = regexp.MustCompile(`checksum mismatch \(file change|detected modified configuration`)
)

// vanishedWords is how the list of a directory storage fails if any image on it is
// deleted while the list is being made.
var vanishedWords = regexp.MustCompile(`Could not open '[^']+': No such file or directory`)

func kindOf(message string) Kind {
	switch {
	case strings.Contains(message, "got no worker upid"), quorumWords.MatchString(message):
		return Unreached
	case busyWords.MatchString(message):
		return Busy
	case staleWords.MatchString(message):
		return Stale
	case strings.Contains(message, "already exists"):
		return Exists
	case missingWords.MatchString(message):
		return Missing
	}
	return Refused
}

func (c *Client) replyError(r request, resp *http.Response, reply envelope) error {
	e := &Error{Method: r.method, Path: r.path, Status: resp.StatusCode, Fields: map[string]string{}}
	// Early releases of version 8 say it only in the status line.
	said := reply.Message
	if said == "" {
		said = strings.TrimPrefix(resp.Status, strconv.Itoa(resp.StatusCode))
	}
	e.Message = c.redact(r, said)
	for key, problem := range reply.Errors {
		e.Fields[key] = c.redact(r, problem)
	}
	switch e.Status {
	case http.StatusUnauthorized:
		e.Kind, e.Message = Unauthorized, c.login.rejected()
	case http.StatusForbidden:
		e.Kind = Denied
		e.Message += fmt.Sprintf(": %s lacks a privilege; `guestform proxmox setup` grants all that guestform needs", c.Identity())
	case statusNoConnection, http.StatusServiceUnavailable:
		e.Kind, e.Message = Unreached, "the node could not be reached; check that it is up: "+e.Message
	case statusNoReply, statusBrokenReply, http.StatusBadGateway, http.StatusGatewayTimeout:
		e.Kind, e.Message = Uncertain, "the node did not answer in time; it or its storage may be overloaded: "+e.Message
	default:
		e.Kind = kindOf(e.Error())
		if r.method == http.MethodGet && e.Kind == Missing && vmListPath.MatchString(r.path) {
			// The list fails whole if any VM leaves the node while it is being made.
			e.Kind = Uncertain
		}
		if r.method == http.MethodGet && strings.HasSuffix(r.path, "/content") && vanishedWords.MatchString(e.Message) {
			e.Kind = Uncertain
		}
		if quorumWords.MatchString(e.Message) {
			e.Message += "; the cluster has lost quorum, so bring its nodes back"
		}
	}
	return e
}

// redact removes what a server may echo of the credentials and of r's secrets.
func (c *Client) redact(r request, text string) string {
	secrets := []string{c.login.secret()}
	for key, value := range r.params {
		if strings.Contains(key, "password") || strings.Contains(key, "ticket") {
			secrets = append(secrets, value)
		}
	}
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "(hidden)")
		}
	}
	return strings.TrimSpace(text)
}

func transportError(r request, endpoint string, err error, sent bool) error {
	// The wrapper would repeat the query string.
	if wrapper := new(url.Error); errors.As(err, &wrapper) {
		err = wrapper.Err
	}
	e := &Error{Method: r.method, Path: r.path, cause: err}
	var untrusted *tls.CertificateVerificationError
	var unpinned *pinError
	switch {
	case errors.As(err, &untrusted):
		e.Message = explainDistrust(endpoint, untrusted)
	case errors.As(err, &unpinned):
		e.Message = fmt.Sprintf("%s %v", endpoint, unpinned)
	case sent:
		e.Kind, e.Message = Uncertain, fmt.Sprintf("the connection to %s ended before its reply: %v", endpoint, err)
	default:
		e.Kind, e.Message = Unreached, fmt.Sprintf("cannot reach Proxmox at %s; check the address and that the node is up: %v", endpoint, err)
	}
	return e
}
