package sim_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func schemaOf(t *testing.T, version int) *simtest.Schema {
	t.Helper()
	schema := simtest.LoadSchema(t, version)
	if schema == nil {
		t.Skip("../shared is absent")
	}
	return schema
}

// The simulator may lack a parameter, but must not have one that Proxmox lacks.
func TestDeclarationsAreInTheSchema(t *testing.T) {
	t.Parallel()
	for _, version := range []int{8, 9} {
		schema := schemaOf(t, version)
		for endpoint, ours := range sim.Declarations(version) {
			theirs, err := schema.Rules(endpoint)
			if err != nil {
				t.Errorf("%s: %v", endpoint, err)
			}
			for name, rule := range ours {
				published, ok := theirs[name]
				textual := func(kind string) bool { return kind == "" || kind == "string" }
				if !ok || rule.Required != published.Required || rule.Type != published.Type && (!textual(rule.Type) || !textual(published.Type)) && rule.Format != "pve-vmid" {
					t.Errorf("version %d, %s: %s is %+v, and in the schema %+v", version, endpoint, name, rule, published)
				}
				for key := range rule.Keys {
					if _, ok := published.Keys[key]; !ok && published.Keys != nil {
						t.Errorf("version %d, %s: %s has no key %s in the schema", version, endpoint, name, key)
					}
				}
			}
		}
	}
}

// The schema check must pass what Proxmox took, and catch what it refused for its form.
func TestSchemaCheckAgreesWithTheRecordings(t *testing.T) {
	t.Parallel()
	transcripts := loadTranscripts(t)
	for _, version := range []int{8, 9} {
		schema, caught := schemaOf(t, version), 0
		for _, file := range slices.Sorted(maps.Keys(transcripts)) {
			for _, e := range transcripts[file] {
				if !strings.HasSuffix(file, fmt.Sprint(version)) || e.Encoding == "json" || strings.Contains(e.Path, "/tasks/") {
					continue
				}
				params := map[string]string{}
				for name := range e.Params {
					params[name] = e.param(name)
				}
				err, body := schema.Check(e.Method, unescape(e.Path), params), fmt.Sprint(e.Body)
				malformed := slices.ContainsFunc([]string{"invalid format", "not defined in schema", "type check", "enumeration", "characters long", "not implemented"},
					func(text string) bool {
						return strings.Contains(body, text) && !strings.Contains(body, "invalid privilege")
					})
				switch {
				case e.Status == http.StatusOK && err != nil:
					t.Errorf("%s:%d was taken, and the check says %v", file, e.line, err)
				case e.Status != http.StatusOK && malformed && err == nil:
					t.Errorf("%s:%d was refused with %s, and passes the check", file, e.line, body)
				case err != nil:
					caught++
				}
			}
		}
		t.Logf("version %d: the check caught %d recorded requests", version, caught)
	}
}
