package simtest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim/param"
)

// Schema is Proxmox's published description of its API.
type Schema struct {
	version int
	// endpoints holds each definition undecoded, as a test uses few of them.
	endpoints map[string]json.RawMessage

	mu      sync.Mutex
	decoded map[string]param.Set
}

type property struct {
	Type, Pattern, Alias, KeyAlias, Requires string
	Optional, Minimum, Maximum               json.Number
	MinLength, MaxLength                     json.Number
	DefaultKey                               json.Number `json:"default_key"`
	Enum                                     []json.RawMessage
	// Format is a name or the keys of a property string.
	Format json.RawMessage
	// TypeProperty marks a parameter that only some types of object have.
	TypeProperty string `json:"type-property"`
}

// LoadSchema reads ../shared/proxmox/schema-VERSION.json, beside the project.
// Without the file it says so and returns nil. With CI=true, a folder that is
// there and lacks the file fails the test.
func LoadSchema(t testing.TB, version int) *Schema {
	t.Helper()
	shared := sharedFolder()
	data, err := os.ReadFile(filepath.Join(shared, "proxmox", fmt.Sprintf("schema-%d.json", version)))
	if errors.Is(err, fs.ErrNotExist) {
		if _, absent := os.Stat(shared); absent != nil || os.Getenv("CI") != "true" {
			t.Logf("requests are not checked against Proxmox's schema: %v", err)
			return nil
		}
	}
	s := &Schema{version: version, decoded: map[string]param.Set{}}
	if err == nil {
		err = json.Unmarshal(data, &s.endpoints)
	}
	if err != nil {
		t.Fatalf("reading Proxmox's schema: %v", err)
	}
	return s
}

// The working directory at the start is inside the project; a test may leave it.
var startDirectory, _ = os.Getwd()

func sharedFolder() string {
	dir := startDirectory
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
		dir = filepath.Dir(dir)
	}
	return filepath.Join(dir, "..", "shared")
}

// find returns the endpoint for a request and the parameters in its path.
func (s *Schema) find(method, path string) (endpoint string, args map[string]string) {
	got := strings.Split(path, "/")
next:
	for candidate := range s.endpoints {
		if !strings.HasPrefix(candidate, method+" ") {
			continue
		}
		want, found := strings.Split(candidate[len(method)+1:], "/"), map[string]string{}
		last := len(want) - 1
		if len(got) < len(want) || len(got) > len(want) && want[last] != "{volume}" && want[last] != "{cidr}" {
			continue
		}
		for i, segment := range want {
			value := got[i]
			if i == last {
				value = strings.Join(got[i:], "/")
			}
			if strings.HasPrefix(segment, "{") {
				found[strings.Trim(segment, "{}")] = value
			} else if segment != value {
				continue next
			}
		}
		if endpoint == "" || len(found) < len(args) {
			endpoint, args = candidate, found
		}
	}
	return endpoint, args
}

// Rules returns the parameters of an endpoint such as "GET /nodes/{node}/qemu".
func (s *Schema) Rules(endpoint string) (param.Set, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if set := s.decoded[endpoint]; set != nil {
		return set, nil
	}
	var definition struct {
		Parameters struct{ Properties map[string]property }
	}
	if s.endpoints[endpoint] == nil {
		return nil, fmt.Errorf("version %d has no such endpoint", s.version)
	}
	if err := json.Unmarshal(s.endpoints[endpoint], &definition); err != nil {
		return nil, err
	}
	set, err := s.rules(definition.Parameters.Properties)
	s.decoded[endpoint] = set
	return set, err
}

func (s *Schema) rules(properties map[string]property) (param.Set, error) {
	set := param.Set{}
	for name, p := range properties {
		rule := param.Rule{
			Type: p.Type, Required: p.Optional != "1" && p.Alias == "" && p.TypeProperty == "", Requires: p.Requires,
			Min: number(p.Minimum), Max: number(p.Maximum), Leading: p.DefaultKey == "1", Alias: p.Alias, KeyAlias: p.KeyAlias,
			Pattern: translate(p.Pattern),
		}
		rule.MinLen, _ = strconv.Atoi(p.MinLength.String())
		rule.MaxLen, _ = strconv.Atoi(p.MaxLength.String())
		for _, value := range p.Enum {
			rule.Enum = append(rule.Enum, strings.Trim(string(value), `"`))
		}
		if json.Unmarshal(p.Format, &rule.Format) == nil {
			// The schema names these formats without defining them.
			rule.Keys = param.Keys(s.version, rule.Format)
		} else if p.Format != nil {
			var keys map[string]property
			err := json.Unmarshal(p.Format, &keys)
			if err == nil {
				rule.Keys, err = s.rules(keys)
			}
			if err != nil {
				return nil, fmt.Errorf("the format of %s: %w", name, err)
			}
		}
		set[name] = rule
	}
	return set, nil
}

func number(text json.Number) *float64 {
	n, err := text.Float64()
	if err != nil {
		return nil
	}
	return &n
}

// translate compiles a Perl pattern, or gives nil for one that Go cannot express.
func translate(pattern string) *regexp.Regexp {
	if pattern == "" {
		return nil
	}
	compiled, _ := regexp.Compile("^(?:" + strings.NewReplacer("(?^:", "(?:", "(?^i:", "(?i:", "(?^u:", "(?:").Replace(pattern) + ")$")
	return compiled
}

// Check returns what is wrong with a request, or nil.
func (s *Schema) Check(method, path string, params map[string]string) error {
	endpoint, values := s.find(method, path)
	rules, err := s.Rules(endpoint)
	if err != nil {
		return err
	}
	maps.Copy(values, params)
	var faults []error
	found := rules.Check(values)
	for _, name := range slices.Sorted(maps.Keys(found)) {
		faults = append(faults, fmt.Errorf("%s: %s", name, strings.TrimSpace(found[name])))
	}
	return errors.Join(faults...)
}
