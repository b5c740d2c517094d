package doctor

import (
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/proxmox"
	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

func startCluster(t *testing.T, version int, local ...string) *simtest.Server {
	t.Helper()
	for _, name := range strings.Fields("URL ENDPOINTS TOKEN USER PASSWORD CA_FILE FINGERPRINT INSECURE") {
		t.Setenv("GUESTFORM_"+name, "")
	}
	return simtest.Start(t, sim.Options{Version: version, Storages: []sim.Storage{{Name: "local", Content: local}, {Name: "local-lvm", Type: sim.LVMThin}}})
}

// examineHosts checks the hosts of a project, with the findings that it marks.
func examineHosts(t *testing.T, what, config string) Report {
	t.Helper()
	files, want := tree{"main.tf": config}.version(false)
	c, err := project.Evaluate(files.write(t))
	if err != nil {
		t.Fatal(err)
	}
	e := newExam(c)
	e.checkHosts(t.Context())
	expect(t, what, e.report, want...)
	return e.report
}

// tokenWithout has all that the driver needs, but for some privileges.
func tokenWithout(server *simtest.Server, name string, version int, left string) string {
	grants := map[string][]string{}
	for _, grant := range proxmox.Privileges(version) {
		for _, privilege := range grant.Privileges {
			if !grant.Optional && !strings.Contains(left, privilege+" ") {
				grants[grant.Path] = append(grants[grant.Path], privilege)
			}
		}
	}
	return server.NewToken(name, grants)
}

func nativeOn(server *simtest.Server, token, atURL, atToken string) string {
	return usesNative + fmt.Sprintf("provider \"guestform\" {\n url = %q %s\n token = %q %s\n ca_file = %q\n}\n", server.URL, atURL, token, atToken, server.CAFile)
}

func TestNativeOnProxmox(t *testing.T) {
	for _, version := range []int{8, 9} {
		server := startCluster(t, version, "import", "iso")
		token, weak := tokenWithout(server, "full", version, ""), tokenWithout(server, "weak", version, "SDN.Use VM.Console ")
		server.ForgetRequests()
		examineHosts(t, "healthy", nativeOn(server, token, "", ""))
		says(t, examineHosts(t, "privileges", nativeOn(server, weak, "", "⟪error privileges⟫⟪warning privileges⟫")), "lacks SDN.Use on /sdn/zones", "lacks VM.Console on /vms")
		says(t, examineHosts(t, "arguments", nativeOn(server, token, "", "")+`resource "guestform_machine" "a" {
  image   = "template:9000" ⟪warning template-missing⟫
  storage = "local" ⟪error storage⟫
  nodes   = ["pve1", "pve7"] ⟪error node⟫
  ha      = true ⟪error privileges⟫
}`), "pvesm set local --content import,iso,images", "proxmox setup -ha")

		server.SetQuorum(false)
		examineHosts(t, "no quorum", nativeOn(server, server.Token(), "⟪error quorum⟫", ""))
		server.SetQuorum(true)
		for _, step := range [][2]string{{"pve3", "⟪warning node⟫"}, {"pve2", "⟪error quorum⟫"}} {
			if err := server.SetNodeState(step[0], sim.Dead); err != nil {
				t.Fatal(err)
			}
			examineHosts(t, step[0]+" down", nativeOn(server, token, step[1], ""))
		}
		if n := server.Count(`^(POST|PUT|DELETE) `); n > 0 {
			t.Errorf("%d requests could have changed something", n)
		}
	}
}

func TestProxmoxConnection(t *testing.T) {
	server := startCluster(t, 9, "iso")
	says(t, examineHosts(t, "no import", nativeOn(server, server.Token(), "⟪error storage⟫", "")), "guestform proxmox setup")
	report := examineHosts(t, "a wrong secret", nativeOn(server, "root@pam!x="+uuid, "", "⟪error connection⟫"))
	if strings.Contains(fmt.Sprint(report), uuid) {
		t.Error("the secret is shown")
	}
	t.Setenv("GUESTFORM_URL", server.URL)
	t.Setenv("GUESTFORM_TOKEN", server.Token())
	says(t, examineHosts(t, "not trusted", usesNative+`provider "guestform" {} ⟪error connection⟫`), "fingerprint")

	server.ForgetRequests()
	examineHosts(t, "an unknown address", usesNative+"variable \"url\" {}\nprovider \"guestform\" {\n url = var.url ⟪info not-checked⟫\n insecure = true\n}")
	examineHosts(t, "no login of its own", usesBPG+fmt.Sprintf("provider \"proxmox\" {\n endpoint = %q ⟪warning not-checked⟫\n insecure = true\n}", server.URL))
	if n := server.Count(""); n > 0 {
		t.Errorf("%d requests went to a host that was guessed at", n)
	}
}

func TestOtherProvidersOnProxmox(t *testing.T) {
	server := startCluster(t, 8, "iso", "vztmpl")
	t.Setenv("PROXMOX_VE_ENDPOINT", server.URL+"/")
	t.Setenv("PROXMOX_VE_API_TOKEN", server.Token())
	says(t, examineHosts(t, "bpg, not trusted", usesBPG+`provider "proxmox" {} ⟪error connection⟫`), "SSL_CERT_FILE")
	t.Setenv("PROXMOX_VE_INSECURE", "true")
	says(t, examineHosts(t, "bpg", usesBPG+`resource "proxmox_virtual_environment_file" "a" {
  node_name    = "pve1"
  content_type = "snippets"
  datastore_id = "local" ⟪error storage⟫
}
resource "proxmox_virtual_environment_vm" "a" {
  node_name = "pve2"
  disk { datastore_id = "local-lvm" }
  disk { datastore_id = "absent" } ⟪error storage⟫
}
resource "proxmox_virtual_environment_vm" "b" { node_name = "pve1.lab.test" } ⟪error node⟫`), "pvesm set local --content iso,vztmpl,snippets")

	t.Setenv("PM_PASS", server.Password())
	examineHosts(t, "Telmate", usesTelmate+fmt.Sprintf(`provider "proxmox" {
  pm_api_url = "%s/api2/json"
  pm_user    = "root@pam"
}
resource "proxmox_lxc" "a" {
  target_node = "pve1"
  ostemplate  = "local:vztmpl/a.tar.zst"
  rootfs { storage = "local" } ⟪error storage⟫
}`, server.URL))
}

func TestNetworksAndTheDatacenterFirewall(t *testing.T) {
	server := startCluster(t, 9, "import", "iso")
	network := func(atName, atIsolate string) string {
		return fmt.Sprintf("resource \"guestform_network\" \"lan\" {\n name = \"lan\" %s\n isolate = true %s\n}\n", atName, atIsolate)
	}
	usual, root := nativeOn(server, tokenWithout(server, "usual", 9, ""), "", ""), nativeOn(server, server.Token(), "", "")
	says(t, examineHosts(t, "unseen", usual+network("⟪error privileges⟫⟪error privileges⟫", "⟪warning firewall-off⟫")), "may not see whether", "setup -networks")
	says(t, examineHosts(t, "off", root+network("", "⟪warning firewall-off⟫")), "keep nothing out", "--policy_in ACCEPT")
	server.SetDatacenterFirewall(true)
	examineHosts(t, "on", root+network("", ""))
}
