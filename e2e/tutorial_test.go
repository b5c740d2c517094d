//go:build linux

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/terraform-plugin-go/tfprotov5"
	"github.com/hashicorp/terraform-plugin-go/tfprotov5/tf5server"
	"github.com/hashicorp/terraform-plugin-sdk/v2/diag"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/schema"

	"github.com/guestform/guestform/internal/provider/dialect/dialecttest"
	"github.com/guestform/guestform/internal/proxmox/api"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
	"github.com/guestform/guestform/internal/testbed"
)

// dialectProject returns an empty project beside a fresh simulator. The variables of
// bpg and Telmate lead there, with root's token, and guestform's own lead nowhere.
func dialectProject(t *testing.T, engine string, opts sim.Options) *cluster {
	t.Helper()
	server := simtest.Start(t, opts)
	c := newCluster(t, engine, api.Config{Endpoints: []string{server.URL}, Token: server.Token(), CAFile: server.CAFile})
	c.sim = server
	c.leadDialectsTo(server.URL, server.Token(), server.CAFile)
	return c
}

func (p *project) leadDialectsTo(url, token, caFile string) {
	id, secret, _ := strings.Cut(token, "=")
	p.env = append(p.env, "GUESTFORM_URL=", "SSL_CERT_FILE="+caFile, "PROXMOX_VE_ENDPOINT="+url, "PROXMOX_VE_API_TOKEN="+token,
		"PM_API_URL="+url+"/api2/json", "PM_API_TOKEN_ID="+id, "PM_API_TOKEN_SECRET="+secret)
}

// copyShared copies a folder of other people's files, such as "tutorials/bpg-fleet",
// into the project. It changes only the endpoint and the credentials.
func (c *cluster) copyShared(folder string) {
	c.t.Helper()
	source := os.DirFS(dialecttest.Shared(c.t, folder))
	err := fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return cmp.Or(err, os.MkdirAll(filepath.Join(c.dir, name), 0o755))
		}
		data, err := fs.ReadFile(source, name)
		text := regexp.MustCompile(`https://127\.0\.\d+\.\d+:\d+`).ReplaceAllLiteralString(string(data), c.sim.URL)
		c.file(name, strings.NewReplacer(
			"terraform@pve!provider=YOUR_TOKEN", c.sim.Token(), "votre_login_proxmox", "root@pam", "le_password_proxmox", c.sim.Password(),
		).Replace(text))
		return err
	})
	if err != nil {
		c.t.Fatal(err)
	}
}

// edit replaces text in one of the project's files, which must have it.
func (p *project) edit(name, old, replacement string) {
	p.t.Helper()
	data, err := os.ReadFile(filepath.Join(p.dir, name))
	if err != nil || !strings.Contains(string(data), old) {
		p.t.Fatalf("%s lacks %q: %v", name, old, err)
	}
	p.file(name, strings.ReplaceAll(string(data), old, replacement))
}

// asLocalProvider makes the test binary a provider with the data source local_file.
const asLocalProvider = "GUESTFORM_TEST_AS_LOCAL_PROVIDER"

// mirrorLocalProvider has init install that as hashicorp/local, and look nowhere else
// for any provider.
func (p *project) mirrorLocalProvider() { p.t.Helper(); p.mirrorAs("hashicorp/local", "2.5.0") }

func (p *project) mirrorAs(source, version string) {
	p.t.Helper()
	p.mirrorScript(source, version, fmt.Sprintf("%s=1 exec '%s'", asLocalProvider, must(os.Executable())))
}

// mirrorScript has init install a shell command as a provider.
func (p *project) mirrorScript(source, version, command string) {
	p.t.Helper()
	p.env = append(p.env, testbed.MirrorProvider(p.t, p.home, source, version, command))
}

func serveLocalProvider() {
	file := &schema.Resource{
		Schema: map[string]*schema.Schema{"filename": {Type: schema.TypeString, Required: true}, "content": {Type: schema.TypeString, Computed: true}},
		ReadContext: func(_ context.Context, d *schema.ResourceData, _ any) diag.Diagnostics {
			d.SetId(fmt.Sprint(d.Get("filename")))
			data, err := os.ReadFile(d.Id())
			return diag.FromErr(cmp.Or(err, d.Set("content", string(data))))
		},
	}
	_ = tf5server.Serve("registry.terraform.io/hashicorp/local", func() tfprotov5.ProviderServer { // the engine reports a failure
		return schema.NewGRPCProviderServer(&schema.Provider{DataSourcesMap: map[string]*schema.Resource{"local_file": file}})
	})
}
