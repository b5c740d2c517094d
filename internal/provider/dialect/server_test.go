package dialect_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/engine"
	"github.com/guestform/guestform/internal/engine/enginetest"
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/hosting"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
	"github.com/guestform/guestform/internal/testbed"
)

// shelf is where a toy provider keeps the text of its notes.
type shelf struct {
	sync.Map
	deletedWith string
	stuck       bool
}

func (s *shelf) provider() *dialect.Provider {
	write := func(_ context.Context, c *dialect.Call, d *schema.ResourceData) error {
		v := dialect.Of(d)
		if v.Text("text") == "bad" {
			return machine.Argf("text", "that is bad")
		}
		d.SetId(v.Text("name"))
		s.Store(d.Id(), v.Text("text"))
		c.Private.Notes["of"] = d.Id()
		return nil
	}
	note := &dialect.Resource{
		Names: []string{"toy_long_note", "toy_note"}, Framework: true,
		Fields: dialect.Fields{
			"id": dialect.String().Output(), "name": dialect.String().Required().ForceNew(), "text": dialect.String(),
			"copies": dialect.Int().Default(1).Between(1, 9), "ink": dialect.String().Default("blue").Unsupported(),
		},
		Plan: func(context.Context, *dialect.Call, *schema.ResourceDiff) (plan machine.Plan, _ error) {
			plan.Notef("Planned", "the note is written")
			return plan, nil
		},
		Create: write, Update: write,
		Read: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			text, ok := s.Load(d.Id())
			if !ok {
				return machine.ErrNotFound
			}
			return dialect.Store(d, map[string]any{"name": d.Id(), "text": text})
		},
		Delete: func(_ context.Context, c *dialect.Call, d *schema.ResourceData) error {
			if s.stuck {
				return errors.New("it is stuck")
			}
			s.deletedWith = c.Private.Notes["of"]
			s.Delete(d.Id())
			return nil
		},
		Import: func(context.Context, *dialect.Call, *schema.ResourceData) error { return nil },
	}
	search := &dialect.Resource{
		Names: []string{"toy_search"}, Framework: true,
		Fields: dialect.Fields{
			"filter": dialect.Object(dialect.Fields{"word": dialect.String(), "limit": dialect.Int()}),
			"found":  dialect.Objects(dialect.Fields{"word": dialect.String().Output()}).Output(),
		},
		Read: func(_ context.Context, _ *dialect.Call, d *schema.ResourceData) error {
			return d.Set("found", []any{map[string]any{"word": dialect.Of(d).Text("filter.word")}})
		},
	}
	return &dialect.Provider{
		Source: "Example/toy", Resources: []*dialect.Resource{note}, DataSources: []*dialect.Resource{search},
		Fields: dialect.Fields{"url": dialect.String().Env("TOY_URL"), "token": dialect.String().Env("TOY_TOKEN"), "insecure": dialect.Bool().Default(true)},
		Login: func(v dialect.Values) (hypervisor.Config, error) {
			return hypervisor.Config{URL: v.Text("url"), Token: v.Text("token"), Insecure: new(v.Bool("insecure"))}, nil
		},
	}
}

func TestAnEngineRunsADeclaredProvider(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a real engine")
	}
	log.SetOutput(io.Discard)
	cluster, notes, dir := simtest.Start(t, sim.Options{}), &shelf{}, t.TempDir()
	t.Setenv("GUESTFORM_ENGINE", testbed.Need(t, "terraform"))
	t.Setenv("CHECKPOINT_DISABLE", "1")
	t.Setenv("TOY_URL", cluster.URL)
	t.Setenv("TOY_TOKEN", cluster.Token())
	t.Chdir(dir)
	found, err := engine.Find(dir)
	if err != nil {
		t.Fatal(err)
	}
	server, err := engine.Serve(notes.provider().Serve(hosting.Options{}))
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	// apply returns the output and the state, each without spaces.
	apply := func(succeeds bool, files string, phrases ...string) string {
		t.Helper()
		enginetest.Write(t, dir, "main.tf", "terraform {\n required_providers { toy = { source = \"example/toy\" } }\n}\n"+files)
		var out bytes.Buffer
		err := engine.Runner{Engine: found, Server: server, Origin: dir}.Run(t.Context(), engine.Command{
			Args: []string{"apply", "-auto-approve", "-no-color"}, Stdout: &out, Stderr: &out,
		})
		state, _ := os.ReadFile("terraform.tfstate")
		all := strings.Join(strings.Fields(out.String()+string(state)), " ")
		for _, phrase := range phrases {
			if (err == nil) != succeeds || !strings.Contains(all, phrase) {
				t.Fatalf("got %v, and want %q in:\n%s%s", err, phrase, &out, state)
			}
		}
		return all
	}
	note := func(body string) string { return fmt.Sprintf("resource \"toy_note\" \"a\" {\n%s\n}\n", body) }

	apply(false, note("name = \"a\"\nink = \"red\""), "does not support ink in toy_note", "-upstream", `ink = "red"`)
	apply(true, "resource \"toy_long_note\" \"a\" {\nname = \"a\"\ncopies = 3\nink = \"blue\"\n}\n"+`
		data "toy_search" "s" { filter = { word = "hi" } }
		output "found" { value = "${data.toy_search.s.found[0].word} ${jsonencode(data.toy_search.s.filter.limit)}" }`,
		"1 added", "The note is written", `found = "hi null"`, `"text": null`)
	apply(true, note(`name = "a"`)+"moved {\nfrom = toy_long_note.a\nto = toy_note.a\n}", "copies = 3 -> 1", "0 added, 1 changed, 0 destroyed")
	if said := apply(true, note(`name = "a"`), "No changes", `"text": null`); strings.Contains(said, "The note is written") {
		t.Errorf("a plan without changes asked the hypervisor:\n%s", said)
	}
	apply(false, note("name = \"a\"\ntext = \"bad\""), `Cannot change toy_note "a"`, `text = "bad"`, `"text": null`)

	notes.stuck = true
	apply(false, note(`name = "b"`), "It is stuck", `"id": "a"`)
	notes.stuck = false
	apply(true, note(`name = "b"`), "1 added, 0 changed, 1 destroyed")
	if notes.deletedWith != "a" {
		t.Errorf("the delete of a replacement had the private state of %q, want a", notes.deletedWith)
	}

	notes.Delete("b")
	t.Setenv("TOY_URL", strings.Replace(cluster.URL, "127.0.0.1", "localhost", 1))
	apply(false, note(`name = "b"`), "the provider now points at")
	t.Setenv("TOY_URL", cluster.URL)
	notes.Store("c", "")
	apply(true, note(`name = "b"`)+"resource \"toy_note\" \"c\" { name = \"c\" }\nimport {\nto = toy_note.c\nid = \"c\"\n}", "1 imported, 1 added, 0 changed")
}
