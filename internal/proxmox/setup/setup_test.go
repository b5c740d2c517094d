package setup_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/setup"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const (
	writes    = `^(POST|PUT|DELETE) /(access/(users|roles|acl)|storage)`
	userPath  = "/access/users/" + setup.DefaultUser
	tokenPath = userPath + "/token/" + setup.DefaultTokenName
)

func defaults() setup.Options {
	return setup.Options{User: setup.DefaultUser, TokenName: setup.DefaultTokenName}
}

func rotating() setup.Options {
	o := defaults()
	o.Rotate = true
	return o
}

// cluster is a simulated one, as it is after installation.
type cluster struct {
	*simtest.Server
	t     *testing.T
	login api.Config
}

func start(t *testing.T, opts sim.Options) *cluster {
	if opts.Storages == nil {
		opts.Storages = []sim.Storage{
			{Name: "local", Content: []string{"backup", "iso", "vztmpl"}},
			{Name: "archive", Type: sim.NFS, Content: []string{"backup"}},
			{Name: "local-lvm", Type: sim.LVMThin},
		}
	}
	s := simtest.Start(t, opts)
	return &cluster{s, t, api.Config{
		Endpoints: []string{s.URL}, Fingerprint: s.Fingerprint, User: "root@pam", Password: s.Password(), RetryDelay: time.Millisecond,
	}}
}

func onEachVersion(t *testing.T, test func(*testing.T, *cluster)) {
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint(version), func(t *testing.T) { test(t, start(t, sim.Options{Version: version})) })
	}
}

func (c *cluster) useToken(token string) {
	c.login.Token, c.login.User, c.login.Password = token, "", ""
}

// run runs setup, and returns the token and the changes that it reported.
func (c *cluster) run(o setup.Options) (token, changes string) {
	c.t.Helper()
	c.ForgetRequests()
	result, err := setup.Run(c.t.Context(), c.login, o, func(change string) { changes += change + "\n" })
	if err != nil {
		c.t.Fatal(err)
	}
	return result.Token, changes
}

// refuses runs setup, which must fail with all of texts and change nothing.
func (c *cluster) refuses(o setup.Options, texts ...string) {
	c.t.Helper()
	c.ForgetRequests()
	_, err := setup.Run(c.t.Context(), c.login, o, func(string) {})
	wantError(c.t, err, texts...)
	if made := c.Requests(writes); len(made) > 0 {
		c.t.Errorf("setup made changes: %v", made)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got the error %v, want one with %q", err, text)
		}
	}
}

func (c *cluster) works(token string) bool {
	_, err := c.TryAs(token, "GET /version")
	return err == nil
}

// held lists what token may do, as "PATH PRIVILEGE PROPAGATES".
func (c *cluster) held(token string) (held []string) {
	c.t.Helper()
	var paths map[string]api.Object
	data, err := c.TryAs(token, "GET /access/permissions")
	if err == nil {
		err = json.Unmarshal(data, &paths)
	}
	if err != nil {
		c.t.Fatal(err)
	}
	for path, privileges := range paths {
		for privilege, propagates := range privileges {
			held = append(held, path+" "+privilege+" "+propagates)
		}
	}
	slices.Sort(held)
	return held
}

// wantGrants checks that token holds what the driver needs, and nothing else.
func (c *cluster) wantGrants(token string, optional ...proxmox.Job) {
	c.t.Helper()
	var want []string
	for _, grant := range proxmox.Privileges(c.Version()) {
		if !grant.Optional || slices.Contains(optional, grant.Job) {
			for _, privilege := range grant.Privileges {
				want = append(want, grant.Path+" "+privilege+" "+api.Flag(grant.Path != "/"))
			}
		}
	}
	slices.Sort(want)
	if got, want := c.held(token), slices.Compact(want); !slices.Equal(got, want) {
		c.t.Errorf("the token holds\n%q, want\n%q", got, want)
	}
}

func (c *cluster) wantContent(storage, want string) {
	c.t.Helper()
	var config api.Object
	if err := json.Unmarshal(c.Do("GET /storage/"+storage), &config); err != nil {
		c.t.Fatal(err)
	}
	if got := strings.Join(slices.Sorted(slices.Values(config.List("content"))), ","); got != want {
		c.t.Errorf("%s holds %s, want %s", storage, got, want)
	}
}

func (c *cluster) inject(rule sim.Rule) {
	if err := c.Inject(rule); err != nil {
		c.t.Fatal(err)
	}
}

func TestFirstRunGrantsExactlyWhatTheDriverNeeds(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *cluster) {
		token, changes := c.run(defaults())
		c.wantGrants(token)
		c.wantContent("local", "backup,import,iso,vztmpl")
		c.wantContent("archive", "backup")
		if _, secret, _ := strings.Cut(token, "="); strings.Contains(changes, secret) {
			t.Errorf("the report holds the secret:\n%s", changes)
		}
	})
}

func TestSecondRunChangesNothing(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *cluster) {
		first, _ := c.run(defaults())
		c.useToken(c.Token())
		if token, changes := c.run(defaults()); token != "" || changes != "" || c.Count(writes) > 0 {
			t.Errorf("got the token %q, the changes %q and the writes %v", token, changes, c.Requests(writes))
		}
		c.wantGrants(first)
	})
}

func TestRotate(t *testing.T) {
	onEachVersion(t, func(t *testing.T, c *cluster) {
		old, _ := c.run(rotating())
		token, _ := c.run(rotating())
		if c.works(old) {
			t.Error("the old token still works")
		}
		c.wantGrants(token)
	})
}

func TestOptionalGrantsOutliveARunWithoutThem(t *testing.T) {
	onEachVersion(t, func(_ *testing.T, c *cluster) {
		o := defaults()
		o.HA = true
		token, _ := c.run(o)
		c.wantGrants(token, proxmox.JobHA)
		o.HA, o.PrivilegedContainers = false, true
		c.run(o)
		c.wantGrants(token, proxmox.JobHA, proxmox.JobPrivilege)
	})
}

func TestRolesAreBroughtUpToDate(t *testing.T) {
	c := start(t, sim.Options{Version: 9})
	token, _ := c.run(defaults())
	// Version 9 drops VM.Monitor from a role of version 8 as it reads it.
	left := []string{"VM.Backup"}
	for _, grant := range proxmox.Privileges(8) {
		if grant.Path == "/vms" {
			left = append(left, grant.Privileges...)
		}
	}
	left = slices.DeleteFunc(left, func(privilege string) bool { return privilege == "VM.Monitor" })
	c.Do("PUT /access/roles/Guestform-vms", "privs="+strings.Join(left, ","))
	c.Do("PUT /access/acl", "path=/storage", "roles=Guestform-storage", "users="+setup.DefaultUser, "propagate=0")

	_, changes := c.run(defaults())
	c.wantGrants(token)
	if !strings.Contains(changes, "added VM.GuestAgent.Audit") || !strings.Contains(changes, "removed VM.Backup") {
		t.Errorf("the report does not say what changed:\n%s", changes)
	}
}

func TestChoiceOfStorage(t *testing.T) {
	iso, imports := []string{"iso"}, []string{"import"}
	for name, test := range map[string]struct {
		storages []sim.Storage
		named    []string
		changed  []string
	}{
		"one takes imports already": {storages: []sim.Storage{{Name: "local", Content: iso}, {Name: "nas", Content: imports}}},
		"it does on one node only": {
			storages: []sim.Storage{{Name: "local", Content: iso}, {Name: "usb", Content: imports, Nodes: []string{"pve2"}}},
			changed:  []string{"local"},
		},
		"there is no local": {
			storages: []sim.Storage{{Name: "aa", Type: sim.ZFS}, {Name: "cc", Content: iso}, {Name: "bb", Content: iso}},
			changed:  []string{"bb"},
		},
		"several are named": {
			storages: []sim.Storage{{Name: "local", Content: iso}, {Name: "aa", Content: iso}, {Name: "bb", Content: iso}, {Name: "cc", Content: imports}},
			named:    []string{"bb", "aa", "bb", "cc"}, changed: []string{"aa", "bb"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, o := start(t, sim.Options{Storages: test.storages}), defaults()
			o.Storages = test.named
			c.run(o)
			var changed []string
			for _, r := range c.Requests("^PUT /storage/") {
				changed = append(changed, strings.TrimPrefix(r.Path, "/storage/"))
			}
			if !slices.Equal(changed, test.changed) {
				t.Errorf("changed %q, want %q", changed, test.changed)
			}
			for _, storage := range changed {
				c.wantContent(storage, "import,iso")
			}
		})
	}
}

func TestUnusableStorage(t *testing.T) {
	c, o := start(t, sim.Options{}), defaults()
	c.Do("PUT /storage/archive", "disable=1")
	for storage, why := range map[string]string{"nas": "does not exist", "local-lvm": "is of type lvmthin", "archive": "is disabled"} {
		o.Storages = []string{"local", storage}
		c.refuses(o, storage+" "+why, "one of local")
	}
	c.Do("PUT /storage/local", "disable=1")
	c.refuses(defaults(), "no enabled storage holds files")
}

func TestLoginThatLacksPrivileges(t *testing.T) {
	onEachVersion(t, func(_ *testing.T, c *cluster) {
		c.useToken(c.NewToken("helpdesk", map[string][]string{"/access": {"Sys.Audit", "Sys.Modify", "User.Modify", "Realm.AllocateUser"}}))
		c.refuses(defaults(), "helpdesk@pve!test lacks", "Permissions.Modify on /vms", "Datastore.Allocate, Datastore.Audit, Permissions.Modify on /storage")
	})
}

func TestAccountsThatSetupLeavesAlone(t *testing.T) {
	for want, change := range map[string][]string{
		"is disabled":                          {"PUT " + userPath, "enable=0"},
		"guestform@pve has expired":            {"PUT " + userPath, "expire=1"},
		"guestform has expired: add -rotate":   {"PUT " + tokenPath, "expire=1"},
		"guestform is privilege-separated, so": {"PUT " + tokenPath, "privsep=1"},
	} {
		t.Run(want, func(t *testing.T) {
			c := start(t, sim.Options{})
			c.run(defaults())
			c.Do(change[0], change[1])
			c.refuses(defaults(), want)
			if change[0] == "PUT "+tokenPath {
				token, _ := c.run(rotating())
				c.wantGrants(token)
			}
		})
	}
	t.Run("someone else's", func(t *testing.T) {
		c := start(t, sim.Options{})
		c.NewToken("guestform", map[string][]string{"/": {"Sys.Modify"}})
		c.refuses(defaults(), "rights for some other purpose", "-user")
	})
}

func TestNoAccessEntryCostsNoToken(t *testing.T) {
	c := start(t, sim.Options{})
	token, _ := c.run(defaults())
	c.Do("PUT /access/acl", "path=/nodes", "roles=NoAccess", "users="+setup.DefaultUser)
	c.refuses(defaults(), "still lacks", "Sys.Audit on /nodes")
	c.refuses(rotating(), "still lacks", "NoAccess")
	if !c.works(token) {
		t.Error("the old token is gone")
	}
}

func TestEachWriteSurvivesEachFault(t *testing.T) {
	faults := []sim.Fault{sim.Unreachable, sim.TimeoutLost, sim.TimeoutDone, sim.TimeoutLate, sim.DropLost, sim.DropDone}
	for _, write := range []string{"POST /access/users$", "POST /access/roles", "PUT /access/acl", "PUT /storage", "POST .*/token/"} {
		for _, fault := range faults {
			t.Run(fmt.Sprint(write, " ", fault), func(t *testing.T) {
				t.Parallel()
				c := start(t, sim.Options{})
				c.inject(sim.Rule{Match: write, Faults: []sim.Fault{fault}, Times: 1})
				token, _ := c.run(defaults())
				if err := c.Settle(t.Context()); err != nil || c.Injected()[fault] != 1 {
					t.Fatalf("the faults were %v: %v", c.Injected(), err)
				}
				c.wantGrants(token)
				c.wantContent("local", "backup,import,iso,vztmpl")
			})
		}
	}
}

func TestTokenThatWasNotHandedOverIsDeleted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	c := start(t, sim.Options{Observe: func(r sim.Request) {
		if r.User == defaults().TokenID() {
			interrupt()
		}
	}})
	result, err := setup.Run(ctx, c.login, defaults(), func(string) {})
	wantError(t, err, "the new token failed its check")
	if _, err := c.Try("GET " + tokenPath); err == nil || result.Token != "" {
		t.Fatalf("the token is still there, and setup returned %q", result.Token)
	}
	token, _ := c.run(defaults())
	c.wantGrants(token)
}

func TestUnknownCertificate(t *testing.T) {
	c := start(t, sim.Options{})
	c.login.Fingerprint = ""
	wantError(t, setup.Reach(t.Context(), c.login), c.Fingerprint, "GUESTFORM_FINGERPRINT")
	c.refuses(defaults(), c.Fingerprint)
	if sent := c.Requests(""); len(sent) > 0 {
		t.Errorf("an unknown server got %v", sent)
	}
}

func TestReachSendsNoLogin(t *testing.T) {
	c := start(t, sim.Options{})
	c.AllowInvalid() // Any answer will do, so the path need not be simulated.
	if err := setup.Reach(t.Context(), c.login); err != nil {
		t.Error(err)
	}
	if sent := c.Requests("ticket"); len(sent) > 0 {
		t.Errorf("it logged in: %v", sent)
	}
}

func TestNames(t *testing.T) {
	for want, o := range map[string]setup.Options{
		`user called "root@pam"`:    {User: "root@pam", TokenName: "ci"},
		`user called "-x@pve"`:      {User: "-x@pve", TokenName: "ci"},
		`token called "a b"`:        {User: "ci@pve", TokenName: "a b"},
		`"a;b" cannot be a storage`: {User: "ci@pve", TokenName: "ci", Storages: []string{"a;b"}},
	} {
		_, err := setup.CommandsFor("9", o)
		wantError(t, err, want)
	}
}
