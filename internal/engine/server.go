package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/terraform-plugin-go/tfprotov6"
	"github.com/hashicorp/terraform-plugin-log/tfsdklog"
	"golang.org/x/sync/semaphore"
)

// Provider is a provider that this process serves.
type Provider struct {
	// Source is "namespace/type".
	Source string
	// New returns an instance for one connection, and what to close at its end.
	New func() (tfprotov6.ProviderServer, io.Closer)
}

// Addresses returns the provider's full address under each engine's default host.
func (p Provider) Addresses() []string {
	source := strings.ToLower(p.Source)
	return []string{"registry.terraform.io/" + source, "registry.opentofu.org/" + source}
}

// Server serves providers to the engines that a Runner starts.
//
// An engine opens one connection for each provider configuration and expects a
// process of its own behind each. Were they to share an instance, the alias
// configured last would get the resources of all of them.
type Server struct {
	dir      string
	entries  map[string]reattachEntry
	warnings warningLog
	// slots is nil until LimitWork.
	slots atomic.Pointer[semaphore.Weighted]
	// logging carries the SDKs' log sink, which is silent unless TF_LOG is set.
	logging context.Context
	stop    context.CancelFunc
	working sync.WaitGroup
}

// reattachEntry is one value of TF_REATTACH_PROVIDERS.
type reattachEntry struct {
	Protocol        string
	ProtocolVersion int
	Pid             int
	// Test keeps the engine from killing Pid when it is done with the provider.
	Test bool
	Addr struct{ Network, String string }
	// Guestform, which engines ignore, tells a guestform run by a provisioner
	// that the entry is its parent's and not the user's.
	Guestform bool
}

// Serve starts serving providers, each on a socket that only this user can reach.
func Serve(providers ...Provider) (*Server, error) {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{
		entries: map[string]reattachEntry{}, stop: stop,
		// Despite its name, this is the sink that obeys TF_LOG and TF_LOG_PATH.
		logging: tfsdklog.ContextWithTestLogging(context.Background(), "guestform"),
	}
	for i, p := range providers {
		listener, err := s.listen(strconv.Itoa(i))
		if err != nil {
			s.Close()
			return nil, fmt.Errorf("cannot open a socket for the provider %s; the temporary folder must be writable, and have a short path: %w", p.Source, err)
		}
		entry := reattachEntry{Protocol: "grpc", ProtocolVersion: 6, Pid: os.Getpid(), Test: true, Guestform: true}
		entry.Addr.Network, entry.Addr.String = listener.Addr().Network(), listener.Addr().String()
		for _, address := range p.Addresses() {
			s.entries[address] = entry
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		s.working.Go(func() { s.accept(ctx, listener, p) })
	}
	return s, nil
}

func (s *Server) listen(name string) (net.Listener, error) {
	// No TCP port, on Windows either: every local user could act with this one's logins there.
	if s.dir == "" {
		// A socket's path holds about 100 bytes.
		parent := os.TempDir()
		if runtime.GOOS != "windows" && (len(parent) > 70 || !filepath.IsAbs(parent)) {
			parent = "/tmp"
		}
		dir, err := os.MkdirTemp(parent, "guestform-")
		if err != nil {
			return nil, err
		}
		s.dir = dir
	}
	return net.Listen("unix", filepath.Join(s.dir, name))
}

func (s *Server) accept(ctx context.Context, listener net.Listener, p Provider) {
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err == nil {
			s.working.Go(func() { s.serveConn(ctx, conn, p) })
			continue
		}
		// Out of file descriptors, perhaps: a closing connection frees one.
		select {
		case <-ctx.Done():
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// Withdraw leaves a provider to the engines that start from now on.
func (s *Server) Withdraw(source string) {
	for _, address := range (Provider{Source: source}).Addresses() {
		delete(s.entries, address)
	}
}

// Serves reports whether engines are sent here for a provider, and not to a process of the user's.
func (s *Server) Serves(source string) bool {
	value, _ := s.reattach(os.Getenv("TF_REATTACH_PROVIDERS"))
	var entries map[string]reattachEntry
	_ = json.Unmarshal([]byte(value), &entries) // a run reports what is wrong with it
	addresses := Provider{Source: source}.Addresses()
	return entries[addresses[0]].Guestform && entries[addresses[1]].Guestform
}

// MuteRepeats drops, from now on, the warnings that providers have already
// given. An engine validates and plans each resource again while it applies.
func (s *Server) MuteRepeats() { s.warnings.mute() }

// Close cancels what the providers are doing, and gives them a moment to tidy up.
func (s *Server) Close() {
	s.stop()
	done := make(chan struct{})
	go func() {
		s.working.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(10 * time.Second):
	}
	if s.dir != "" {
		_ = os.RemoveAll(s.dir)
	}
}

// reattach returns the value of TF_REATTACH_PROVIDERS, given the inherited one.
// The user's own entries win: they are how a provider is run in a debugger.
func (s *Server) reattach(inherited string) (string, error) {
	merged := map[string]json.RawMessage{}
	if inherited != "" {
		if err := json.Unmarshal([]byte(inherited), &merged); err != nil || merged == nil {
			return "", fmt.Errorf("TF_REATTACH_PROVIDERS is %q, which is not a JSON object: correct it or unset it", inherited)
		}
	}
	taken := map[string]bool{}
	for address, raw := range merged {
		var entry reattachEntry
		if json.Unmarshal(raw, &entry) == nil && entry.Guestform {
			delete(merged, address)
		} else {
			taken[strings.ToLower(address)] = true
		}
	}
	for address, entry := range s.entries {
		_, source, _ := strings.Cut(address, "/")
		if !taken[address] && !taken[source] {
			merged[address], _ = json.Marshal(entry) // plain fields cannot fail
		}
	}
	value, err := json.Marshal(merged)
	return string(value), err
}
