package sim_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/guestform/guestform/internal/proxmox/sim"
)

func TestAgent(t *testing.T) {
	s := start(t, 9)
	for i, c := range []struct {
		system sim.System
		want   string
	}{
		{sim.System{}, `\"errors\":[]`},
		{sim.System{CloudInitErrors: []string{"broken"}}, `\"errors\":[\"broken\"]`},
		{sim.System{CloudInitDelay: time.Hour}, "No such file"},
		{sim.System{BootDelay: time.Hour}, "agent is not running"},
		{sim.System{NoAgent: true}, "agent is not running"},
	} {
		id := fmt.Sprint(100 + i)
		s.SetSystem("vm"+id, c.system)
		s.Do("POST"+vms, "vmid="+id, "name=vm"+id, "agent=1", "net0=virtio=BC:24:11:00:00:0A,bridge=vmbr0", "start=1")
		time.Sleep(20 * time.Millisecond)
		eventually(t, s, c.want, "GET"+vms+"/"+id+"/agent/file-read", "file=/run/cloud-init/result.json")
	}
	eventually(t, s, `"bc:24:11:00:00:0a","ip-addresses":[{"ip-address":"127.64.0.10"`, "GET"+vms+"/100/agent/network-get-interfaces")
}

func TestRunningContainer(t *testing.T) {
	s := start(t, 8)
	s.Do("POST"+containers, "vmid=100", "ostemplate=local:vztmpl/"+debian, "rootfs=thin:2", "net0=name=eth0,bridge=vmbr0,ip=dhcp", "start=1")
	eventually(t, s, `"inet":"127.64.0.10/16"`, "GET"+containers+"/100/interfaces")
	s.Do("PUT"+containers+"/100/config", "memory=1024", "mp0=thin:1,mp=/data", "nameserver=10.0.0.1")
	g := guest(t, s, 100)
	equal(t, "memory", g.Config["memory"], "1024")
	equal(t, "the mount point", g.Config["mp0"], "thin:vm-100-disk-1,mp=/data,size=1G")
	equal(t, "the pending name server", g.Pending["nameserver"], "10.0.0.1")

	refused(t, s, "of a running container", "POST"+containers+"/100/move_volume", "volume=mp0", "storage=tank")
	refused(t, s, "container is running", "DELETE"+containers+"/100")
	refused(t, s, "live migration is currently not implemented", "POST"+containers+"/100/migrate", "target=pve2", "online=1")
	s.Do("POST"+containers+"/100/migrate", "target=pve2", "restart=1")
	g = guest(t, s, 100)
	equal(t, "after the migration", fmt.Sprint(g.Node, " ", g.Running, g.Boots, " ", g.Config["nameserver"]), "pve2 true 2 10.0.0.1")

	s.Do("POST /nodes/pve2/lxc/100/status/stop")
	s.Do("POST /nodes/pve2/lxc/100/move_volume", "volume=mp0", "storage=tank", "delete=1")
	equal(t, "the moved mount point", guest(t, s, 100).Config["mp0"], "tank:subvol-100-disk-0,mp=/data,size=1G")
}

func TestHA(t *testing.T) {
	for _, version := range []int{8, 9} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			s := start(t, version)
			expect := func(after, node string, running bool) {
				t.Helper()
				if g := guest(t, s, 100); g.Node != node || g.Running != running {
					t.Errorf("after %s it is on %s and running is %t, want %s and %t", after, g.Node, g.Running, node, running)
				}
			}
			s.Do("POST"+vms, "vmid=100", "scsi0=nfs:1")
			s.Do("POST /cluster/ha/resources", "sid=vm:100")
			expect("joining", "pve1", true)
			upid := s.Do("POST"+vms+"/100/migrate", "target=pve2", "online=1")
			equal(t, "the task is HA's", strings.Contains(string(upid), ":hamigrate:"), true)
			expect("a migration", "pve2", true)
			must(t, s.SetPower(100, false))
			expect("a crash", "pve2", true)
			if version == 8 {
				s.Do("POST /cluster/ha/groups", "group=back", "nodes=pve2:1,pve3:2", "restricted=1")
				s.Do("PUT /cluster/ha/resources/vm:100", "group=back")
			} else {
				refused(t, s, "migrated to rules", "GET /cluster/ha/groups")
				s.Do("POST /cluster/ha/rules", "rule=back", "type=node-affinity", "resources=vm:100", "nodes=pve2:1,pve3:2", "strict=1")
			}
			expect("a placement", "pve3", true)
			must(t, s.SetNodeState("pve3", sim.Dead))
			expect("its node's death", "pve2", true)
			s.Do("POST /nodes/pve2/qemu/100/status/shutdown")
			expect("a shutdown", "pve2", false)
		})
	}
}

func TestHAGivesUpOnAGuestThatCannotStart(t *testing.T) {
	s := start(t, 9)
	s.Do("POST"+vms, "vmid=100", "net0=virtio,bridge=none")
	s.Do("POST /cluster/ha/resources", "sid=vm:100")
	eventually(t, s, `"state":"error"`, "GET /cluster/ha/status/current")
	refused(t, s, "task failed", "POST"+vms+"/100/status/start")
}

func TestConsole(t *testing.T) {
	for version, want := range map[int]string{9: "", 8: "OKstarting serial terminal on interface serial0\r\nhi\r\n"} {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			s := start(t, version)
			s.Do("POST"+vms, "vmid=100", "serial0=socket", "agent=1", "start=1")
			eventually(t, s, "result", "POST"+vms+"/100/agent/ping")
			var term struct {
				User, Ticket string
				Port         int
			}
			must(t, json.Unmarshal(s.Do("POST"+vms+"/100/termproxy"), &term))
			address := fmt.Sprintf("%s/api2/json/nodes/pve1/qemu/100/vncwebsocket?port=%d&vncticket=%s", s.URL, term.Port, url.QueryEscape(term.Ticket))
			//nolint:bodyclose // the socket owns the response
			socket, _, err := websocket.Dial(t.Context(), address, &websocket.DialOptions{
				HTTPClient: s.Client(), HTTPHeader: http.Header{"Authorization": {"PVEAPIToken=" + s.Token()}},
			})
			must(t, err)
			defer func() { _ = socket.CloseNow() }()
			must(t, socket.Write(t.Context(), websocket.MessageText, []byte(term.User+":"+term.Ticket+"\n1:80:24:20:3:hi\r")))
			var got string
			for err == nil && !strings.HasSuffix(got, "hi\r\n") {
				var data []byte
				_, data, err = socket.Read(t.Context())
				got += string(data)
			}
			equal(t, "the console's output", got, want)
		})
	}
}

func TestPoolMembership(t *testing.T) {
	s := start(t, 9)
	s.Do("POST /pools", "poolid=a")
	s.Do("POST /pools", "poolid=b")
	s.Do("POST"+vms, "vmid=100", "pool=a")
	token := s.NewToken("team", map[string][]string{"/pool/b": {"VM.Audit"}})
	_, err := s.TryAs(token, "GET"+vms+"/100/config")
	equal(t, "refused outside its pool", err != nil, true)
	refused(t, s, "allow-move", "PUT /pools", "poolid=b", "vms=100")
	s.Do("PUT /pools", "poolid=b", "vms=100", "allow-move=1")
	_, err = s.TryAs(token, "GET"+vms+"/100/config")
	must(t, err)
}
