package api_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func connect(t *testing.T, cfg api.Config) *api.Client {
	t.Helper()
	cfg.RetryDelay = time.Millisecond
	c, err := api.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestLoginAndTrust(t *testing.T) {
	s := simtest.Start(t, sim.Options{})
	authority, err := os.ReadFile(s.CAFile)
	savedOnWindows := filepath.Join(t.TempDir(), "ca.pem")
	if err == nil {
		err = os.WriteFile(savedOnWindows, []byte("\ufeff"+strings.ReplaceAll(string(authority), "\n", "\r\n")), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		cfg  api.Config
		says string
	}{
		"token and CA":         {cfg: api.Config{Token: s.Token(), CAFile: s.CAFile}},
		"password and pin":     {cfg: api.Config{User: "root@pam", Password: s.Password(), Fingerprint: strings.ToLower(s.Fingerprint)}},
		"BOM and CRLF":         {cfg: api.Config{Token: "\ufeff" + s.Token() + "\r\n", CAFile: savedOnWindows}},
		"insecure":             {cfg: api.Config{Token: s.Token(), Insecure: true}},
		"untrusted":            {api.Config{Token: s.Token()}, s.Fingerprint},
		"another node's pin":   {api.Config{Token: s.Token(), Fingerprint: s.Listeners[1].Fingerprint}, "not the pinned one"},
		"a token that is gone": {api.Config{Token: "root@pam!old=s3cret", Insecure: true}, "the token root@pam!old:"},
		"a wrong password":     {api.Config{User: "root@pam", Password: "s3cret", Insecure: true}, "check the password"},
	} {
		c.cfg.Endpoints = []string{s.URL + "/api2/json/"}
		err := connect(t, c.cfg).Do(t.Context(), http.MethodPost, "/pools", api.Params{"poolid": strings.NewReplacer(" ", "", "'", "").Replace(name)})
		if got := fmt.Sprint(err); (err == nil) != (c.says == "") || !strings.Contains(got, c.says) || strings.Contains(got, "s3cret") {
			t.Errorf("%s: got %v, want %q", name, err, c.says)
		}
	}
}

func TestBadSettingsNeverRepeatASecret(t *testing.T) {
	for _, cfg := range []api.Config{
		{Endpoints: []string{"https://root:s3cret@127.0.0.1"}, Token: "a@b!c=d"},
		{Endpoints: []string{"http://127.0.0.1"}, Token: "a@b!c=s3cret"},
		{Endpoints: []string{"https://127.0.0.1"}, Token: "s3cret"},
		{Endpoints: []string{"https://127.0.0.1"}, User: "root", Password: "s3cret"},
		{Endpoints: []string{"https://127.0.0.1"}, Token: "a@b!c=d", Fingerprint: "s3cret"},
	} {
		if _, err := api.New(cfg); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v gives %v", cfg, err)
		}
	}
}

func TestFailover(t *testing.T) {
	s := simtest.Start(t, sim.Options{})
	c := connect(t, api.Config{Endpoints: []string{s.URL, s.Listeners[1].URL}, Token: s.Token(), CAFile: s.CAFile})
	if err := s.Listeners[0].Close(); err != nil {
		t.Fatal(err)
	}
	if err := c.Do(t.Context(), http.MethodPost, "/pools", api.Params{"poolid": "p"}); err != nil || c.URL() != s.URL {
		t.Errorf("got %v, and the URL %s", err, c.URL())
	}
}

func TestOnlyWhatSurelyFailedIsRepeated(t *testing.T) {
	s := simtest.Start(t, sim.Options{})
	c := connect(t, api.Config{Endpoints: []string{s.URL}, Token: s.Token(), CAFile: s.CAFile})
	for i, fault := range []sim.Fault{sim.Unreachable, sim.NoWorker, sim.TimeoutDone, sim.TimeoutLost, sim.DropDone} {
		s.ForgetRequests()
		if err := s.Inject(sim.Rule{Match: "^POST", Faults: []sim.Fault{fault}, Times: 1}); err != nil {
			t.Fatal(err)
		}
		err := c.Run(t.Context(), http.MethodPost, "/nodes/pve2/qemu", api.Params{"vmid": fmt.Sprint(100 + i)})
		if sent, safe := s.Count("^POST"), i < 2; safe && (err != nil || sent != 2) || !safe && (!api.IsUncertain(err) || sent != 1) {
			t.Errorf("%s: %d requests, and %v", fault, sent, err)
		}
	}
	if err := s.Inject(sim.Rule{Faults: []sim.Fault{sim.TimeoutLost}, Times: 3}); err != nil {
		t.Fatal(err)
	}
	if _, err := api.Get[api.Object](t.Context(), c, "/nodes/pve2/qemu/100/config", nil); err != nil {
		t.Errorf("a read was not repeated: %v", err)
	}
}

func TestUploadThatIsAlwaysDroppedNamesTheLikelyCause(t *testing.T) {
	s := simtest.Start(t, sim.Options{})
	if err := s.Inject(sim.Rule{Match: "/upload$", Faults: []sim.Fault{sim.DropLost}}); err != nil {
		t.Fatal(err)
	}
	c, _ := api.New(api.Config{Endpoints: []string{s.URL}, Token: s.Token(), CAFile: s.CAFile, RetryDelay: time.Microsecond})
	defer c.Close()
	err := c.Upload(t.Context(), api.File{Node: "pve2", Storage: "local", Content: "import", Name: "a.raw", Data: strings.NewReader("a"), Size: 1})
	if !api.IsUncertain(err) || !strings.Contains(err.Error(), "node pve2 takes over 5 seconds") {
		t.Errorf("got %v", err)
	}
}

func TestUploadOutlivesItsFolder(t *testing.T) {
	var uploads atomic.Int32
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/upload"):
			uploads.Add(1)
			fmt.Fprint(w, `{"data": "UPID:pve1:0:0:0:imgcopy::root@pam:"}`)
		case strings.HasSuffix(r.URL.Path, "/log"):
			fmt.Fprint(w, `{"data": [{"t": "scp: dest open: No such file or directory"}]}`)
		case uploads.Load() == 1:
			fmt.Fprint(w, `{"data": {"status": "stopped", "exitstatus": "import failed: scp: failed to upload file"}}`)
		default:
			fmt.Fprint(w, `{"data": {"status": "stopped", "exitstatus": "OK"}}`)
		}
	}))
	defer server.Close()
	c := connect(t, api.Config{Endpoints: []string{server.URL}, Token: "a@b!c=s3cret", Fingerprint: api.Fingerprint(server.Certificate())})
	err := c.Upload(t.Context(), api.File{Node: "pve1", Storage: "local", Content: "import", Name: "a.raw", Data: strings.NewReader("a"), Size: 1})
	if err != nil || uploads.Load() != 2 {
		t.Errorf("%d uploads, and %v", uploads.Load(), err)
	}
}

func TestTaskErrorCarriesItsCause(t *testing.T) {
	const upid = "UPID:pve1:0:0:0:qmigrate:100:root@pam:"
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/status"):
			fmt.Fprint(w, `{"data": {"status": "stopped", "exitstatus": "migration aborted"}}`)
		case strings.HasSuffix(r.URL.Path, "/log"):
			fmt.Fprint(w, `{"data": [{"t": "ERROR: no space for s3cret"}, {"t": "cleaning up"}, {"t": "TASK ERROR: migration aborted"}]}`)
		default:
			fmt.Fprintf(w, `{"data": %q}`, upid)
		}
	}))
	defer server.Close()
	c := connect(t, api.Config{Endpoints: []string{server.URL}, Token: "a@b!c=s3cret", Fingerprint: api.Fingerprint(server.Certificate())})
	err := c.Run(t.Context(), http.MethodPost, "/nodes/pve1/qemu/100/migrate", nil)
	if want := "migration aborted (task qmigrate on node pve1)\n  ERROR: no space for (hidden)"; fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}
