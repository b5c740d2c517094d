package sim_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox/sim"
	"github.com/guestform/guestform/internal/proxmox/sim/simtest"
)

const (
	zones = " /cluster/sdn/zones"
	vnets = " /cluster/sdn/vnets"
	apply = "PUT /cluster/sdn"
)

// shows checks some members of each object in a list, written as "a,b c,d".
func shows(t *testing.T, data json.RawMessage, members, want string) {
	t.Helper()
	var list []map[string]json.RawMessage
	must(t, json.Unmarshal(data, &list))
	var rows []string
	for _, o := range list {
		var row []string
		for name := range strings.SplitSeq(members, ",") {
			row = append(row, strings.Trim(string(o[name]), `"`))
		}
		rows = append(rows, strings.Join(row, ","))
	}
	equal(t, members, strings.Join(rows, " "), want)
}

func stageVXLAN(s *simtest.Server, params ...string) {
	s.Do("POST"+zones, append(params, "zone=wide", "type=vxlan", "peers=127.0.0.1,127.0.0.2,127.0.0.3")...)
	s.Do("POST"+vnets, "vnet=net", "zone=wide", "tag=7")
}

func content(s *simtest.Server, node, zone string) json.RawMessage {
	return s.Do("GET /nodes/" + node + "/sdn/zones/" + zone + "/content")
}

func TestZonesAndVnetsAreChecked(t *testing.T) {
	s := start(t, 8)
	stageVXLAN(s)
	s.Do("POST"+zones, "zone=other", "type=vxlan", "peers=127.0.0.1")
	s.Do("POST"+zones, "zone=one", "type=vlan", "bridge=vmbr0")
	s.Do("POST"+zones, "zone=two", "type=vlan", "bridge=vmbr0")
	s.Do("POST"+vnets, "vnet=a1", "zone=one", "tag=7", "alias= a:b=[c]/@(1) ")
	equal(t, "the alias", s.SDN().Staged[sim.Vnet]["a1"]["alias"], "a:b=[c]/@(1)")
	s.Do("POST"+vnets, "vnet=a2", "zone=two", "tag=7")
	refused(t, s, "400 Parameter verification failed", "POST"+vnets, "vnet=a3", "zone=one", "tag=7")
	refused(t, s, "400 Parameter verification failed", "POST"+vnets, "vnet=a3", "zone=other", "tag=7")
	refused(t, s, "unexpected property 'dhcp'", "POST"+zones, "zone=bad", "type=vlan", "bridge=vmbr0", "dhcp=dnsmasq")
	refused(t, s, "missing value for required option 'peers'", "POST"+zones, "zone=bad", "type=vxlan")
	s.AllowInvalid()
	for _, alias := range []string{`a"b`, "a#b", "{a}", strings.Repeat("a", 257)} {
		refused(t, s, "regex pattern", "PUT"+vnets+"/a1", "alias="+alias)
	}
}

func TestAnApplyTakesEveryonesEdits(t *testing.T) {
	s := start(t, 9)
	stageVXLAN(s)
	s.StageSDN(sim.Zone, "theirs", map[string]string{"type": "simple"})
	s.StageSDN(sim.Controller, "bgp1", map[string]string{"type": "evpn", "asn": "65000"})
	must(t, s.StageBridge("pve2", "vmbr9"))
	shows(t, s.Do("GET"+zones, "pending=1"), "zone,state", "theirs,new wide,new")
	shows(t, s.Do("GET /cluster/sdn/controllers", "pending=1"), "controller,pending", `bgp1,{"asn":65000}`)
	shows(t, s.Do("GET /nodes/pve2/network", "type=bridge"), "iface,active,cidr", "vmbr0,1,127.0.0.2/24 vmbr9,,")
	s.Do(apply)
	shows(t, s.Do("GET"+zones, "running=1"), "zone", "theirs wide")
	equal(t, "the nodes with their bridge", fmt.Sprint(s.NodesWithBridge("vmbr9")), "[pve2]")
	equal(t, "pending", s.SDN().Pending, false)

	s.Do("PUT"+vnets+"/net", "tag=8")
	shows(t, s.Do("GET"+vnets, "pending=1"), "tag,state,pending", `7,changed,{"tag":8}`)
	s.StageSDN(sim.Vnet, "net", nil)
	shows(t, s.Do("GET"+vnets, "pending=1"), "vnet,state", "net,deleted")
	refused(t, s, "does not exist", "GET"+vnets+"/net", "running=1")
}

func TestTheSDNLockStaysUnlessReleased(t *testing.T) {
	s := start(t, 9)
	s.SetSDNLock(true)
	refused(t, s, "invalid lock token", apply)
	s.Do("DELETE /cluster/sdn/lock", "force=1")
	s.StageSDN(sim.Fabric, "theirs", map[string]string{"protocol": "ospf"})
	token := "lock-token=" + strings.Trim(string(s.Do("POST /cluster/sdn/lock")), `"`)
	s.Do("POST /cluster/sdn/rollback", token)
	equal(t, "pending", s.SDN().Pending, false)
	s.Do(apply, token)
	equal(t, "locked", s.SDN().Locked, true)
	s.Do(apply, token, "release-lock=1")
	equal(t, "locked", s.SDN().Locked, false)
}

func TestAnApplyEndsOKWhateverBecomesOfANode(t *testing.T) {
	s := start(t, 8)
	stageVXLAN(s)
	s.Do("POST"+zones, "zone=lan", "type=vlan", "bridge=vmbr0", "nodes=pve2,pve1")
	s.Do("POST"+vnets, "vnet=tagged", "zone=lan", "tag=7")
	must(t, s.SetVnetFault("pve1", "net", sim.VnetNotGenerated))
	must(t, s.SetVnetFault("pve2", "", sim.VnetNotUp))
	must(t, s.SetNodeState("pve3", sim.Dead))
	s.Do(apply)
	must(t, s.SetNodeState("pve3", sim.Online))
	equal(t, "the nodes with the vnet", len(s.NodesWithBridge("net")), 0)
	shows(t, s.Do("GET /nodes/pve1/sdn/zones"), "zone,status", "lan,available wide,error")
	shows(t, s.Do("GET /nodes/pve2/sdn/zones"), "zone,status", "lan,error wide,available")
	shows(t, s.Do("GET /nodes/pve2/tasks", "typefilter=srvreload"), "user,status", "root@pam,command 'ifreload -a' failed: exit code 1")
	s.Do("POST /nodes/pve2/qemu", "vmid=100", "net0=virtio,bridge=net")
	s.Do("POST /nodes/pve2/qemu/100/status/start")
	shows(t, content(s, "pve3", "wide"), "vnet,status", "net,pending")
	shows(t, content(s, "pve3", "lan"), "vnet", "")

	must(t, s.SetVnetFault("pve1", "net", sim.VnetWorks))
	must(t, s.MissReloads("pve2", true))
	s.Do("PUT"+zones+"/lan", "bridge=vmbr7")
	s.Do(apply)
	equal(t, "the nodes with the vnet", fmt.Sprint(s.NodesWithBridge("net")), "[pve1 pve3]")
	shows(t, content(s, "pve1", "lan"), "statusmsg", "missing vmbr7")
	shows(t, content(s, "pve2", "wide"), "statusmsg", "local sdn network configuration is too old, please reload")
}

func TestGuestsOnAVnet(t *testing.T) {
	s := start(t, 9)
	stageVXLAN(s, "nodes=pve1,pve2")
	s.Do("POST"+vms, "vmid=100", "net0=virtio,bridge=net")
	refused(t, s, "bridge 'net' does not exist", "POST"+vms+"/100/status/start")
	s.Do(apply)
	s.Do("POST" + vms + "/100/status/start")
	refused(t, s, "migration", "POST"+vms+"/100/migrate", "target=pve3", "online=1")
	s.Do("POST"+vms+"/100/migrate", "target=pve2", "online=1")
	s.Do("POST"+vms, "vmid=101", "net0=virtio,bridge=net,tag=5")
	refused(t, s, "QEMU exited with code 1", "POST"+vms+"/101/status/start")
}

func TestSDNIsFilteredByPermission(t *testing.T) {
	s := start(t, 8)
	stageVXLAN(s)
	s.Do(apply)
	guests := []string{"VM.Allocate", "VM.Config.Network"}
	user := s.NewToken("user", map[string][]string{"/vms": guests, "/sdn/zones/wide/net": {"SDN.Use"}})
	admin := s.NewToken("admin", map[string][]string{"/vms": guests, "/sdn": {"SDN.Allocate"}})
	for _, c := range []struct{ token, request, params, want string }{
		{user, "GET" + zones, "pending=1", "[]"},
		{user, "GET" + vnets, "", "[]"},
		{user, "GET /nodes/pve1/sdn/zones", "", `"wide"`},
		{user, "GET /nodes/pve1/network", "type=any_bridge", `"iface":"net"`},
		{user, "POST" + vms, "vmid=100 net0=virtio,bridge=net", "UPID"},
		{user, apply, "", "(/sdn, SDN.Allocate)"},
		{admin, "GET" + vnets, "", `"net"`},
		{admin, "GET /nodes/pve1/sdn/zones/wide/content", "", "(/sdn/zones/wide, SDN.Audit)"},
		{admin, "POST" + vms, "vmid=101 net0=virtio,bridge=net", "(/sdn/zones/wide/net, SDN.Use)"},
	} {
		if data, err := s.TryAs(c.token, c.request, strings.Fields(c.params)...); !strings.Contains(fmt.Sprint(string(data), err), c.want) {
			t.Errorf("%s gave %s and %v, want %s", c.request, data, err, c.want)
		}
	}
}

func TestASimpleZoneLeasesAddresses(t *testing.T) {
	s := start(t, 8)
	s.Do("POST"+zones, "zone=near", "type=simple", "ipam=pve", "dhcp=dnsmasq")
	s.Do("POST"+vnets, "vnet=net", "zone=near")
	s.Do("POST"+vnets+"/net/subnets", "type=subnet", "subnet=10.9.0.0/24", "gateway=10.9.0.1", "dhcp-range=start-address=10.9.0.1,end-address=10.9.0.9")
	s.Do(apply)
	s.Do("POST"+containers, "vmid=100", "ostemplate=local:vztmpl/"+debian, "rootfs=thin:1", "net0=name=eth0,bridge=net,ip=dhcp", "start=1")
	eventually(t, s, "10.9.0.2/24", "GET"+containers+"/100/interfaces")
	shows(t, s.Do("GET /cluster/sdn/ipams/pve/status"), "ip,vmid", "10.9.0.1, 10.9.0.2,100")
	const remove = "DELETE" + vnets + "/net/subnets/near-10.9.0.0-24"
	refused(t, s, "not empty", remove)
	must(t, s.Delete(100))
	s.Do(remove)
}
