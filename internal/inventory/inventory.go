// Package inventory describes machines to Ansible.
package inventory

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/guestform/guestform/internal/access"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/wording"
)

// Member is a machine to list, and its address in the configuration.
type Member struct {
	machine.Machine
	Resource string
}

// Inventory is hosts and their groups, in the order given.
type Inventory struct {
	Hosts  []Host
	Groups []Group
	// Notes tell of the names that had to change to stay apart.
	Notes []string
}

// Host is one machine under its inventory name.
type Host struct {
	Name string
	Vars Vars
}

// Group names some of the hosts.
type Group struct {
	Name  string
	Hosts []string
}

// Vars are a host's variables.
type Vars struct {
	Host    string `json:"ansible_host" yaml:"ansible_host"`
	Port    int    `json:"ansible_port" yaml:"ansible_port"`
	User    string `json:"ansible_user,omitempty" yaml:"ansible_user,omitempty"`
	KeyFile string `json:"ansible_ssh_private_key_file,omitempty" yaml:"ansible_ssh_private_key_file,omitempty"`
	SSHArgs string `json:"ansible_ssh_common_args" yaml:"ansible_ssh_common_args"`
	// CheckHostKey overrides an ansible.cfg that would switch off the pinned key.
	CheckHostKey bool `json:"ansible_ssh_host_key_checking" yaml:"ansible_ssh_host_key_checking"`
	// ControlPath is the machine's own. Ansible's is made from the address, so tasks
	// could reach another machine that has it behind another jump host.
	ControlPath string `json:"ansible_control_path" yaml:"ansible_control_path"`

	Name      string   `json:"guestform_name" yaml:"guestform_name"`
	Resource  string   `json:"guestform_resource" yaml:"guestform_resource"`
	ID        string   `json:"guestform_id" yaml:"guestform_id"`
	Kind      string   `json:"guestform_kind" yaml:"guestform_kind"`
	Node      string   `json:"guestform_node" yaml:"guestform_node"`
	Address   string   `json:"guestform_address" yaml:"guestform_address"`
	Addresses []string `json:"guestform_addresses" yaml:"guestform_addresses"`
	Networks  []NIC    `json:"guestform_networks" yaml:"guestform_networks"`
	Tags      []string `json:"guestform_tags" yaml:"guestform_tags"`
	HostKey   string   `json:"guestform_host_key" yaml:"guestform_host_key"`
}

// NIC is an interface. Address and Gateway are empty unless they are static.
type NIC struct {
	Name    string `json:"name" yaml:"name"`
	Bridge  string `json:"bridge" yaml:"bridge"`
	Address string `json:"address" yaml:"address"`
	Gateway string `json:"gateway" yaml:"gateway"`
	MAC     string `json:"mac" yaml:"mac"`
}

// Build lists members, and pins their host keys where the variables say.
func Build(project owner.Project, members []Member) (Inventory, error) {
	var inv Inventory
	for i, name := range inv.nameHosts(members) {
		vars, err := varsOf(project, members[i])
		if err != nil {
			return inv, err
		}
		inv.Hosts = append(inv.Hosts, Host{name, vars})
	}
	inv.group(members)
	return inv, nil
}

func varsOf(project owner.Project, m Member) (Vars, error) {
	login, err := access.Prepare(project, m.Machine)
	if err != nil {
		return Vars{}, err
	}
	v := Vars{
		Host: m.SSH.Host.String(), Port: m.SSH.Port, User: literal(m.SSH.User),
		SSHArgs: literal(wording.ShellCommand(login.Options)), CheckHostKey: true, ControlPath: "%(directory)s/" + digest(m.ID, 6) + "-%%r",
		Name: literal(m.Name), Resource: literal(m.Resource), ID: m.PublicID, Kind: string(m.Kind), Node: literal(m.Node),
		Addresses: []string{}, Networks: []NIC{}, Tags: []string{}, HostKey: literal(m.SSH.HostKey),
	}
	// Ansible hands the name to ssh as it is, and the options have it escaped.
	if len(login.Keys) > 0 && !strings.ContainsAny(login.Keys[0], `%"\`) {
		v.KeyFile = literal(login.Keys[0])
	}
	for _, address := range m.Addresses {
		v.Addresses = append(v.Addresses, address.String())
	}
	if len(v.Addresses) > 0 {
		v.Address = v.Addresses[0]
	}
	for _, nic := range m.NICs {
		n := NIC{Name: literal(nic.Network), Bridge: literal(nic.Bridge), MAC: nic.MAC}
		if nic.Address.IsValid() {
			n.Address = nic.Address.String()
		}
		if nic.Gateway.IsValid() {
			n.Gateway = nic.Gateway.String()
		}
		v.Networks = append(v.Networks, n)
	}
	for _, tag := range m.Settings.Tags {
		v.Tags = append(v.Tags, literal(tag))
	}
	return v, nil
}

// literal keeps Ansible from running s as a template, on the user's computer.
func literal(s string) string {
	if !strings.Contains(s, "{{") && !strings.Contains(s, "{%") && !strings.Contains(s, "{#") {
		return s
	}
	return strings.ReplaceAll(s, "{", "{{ '{' }}")
}

// digest returns n bytes of a hash of s, in hexadecimal.
func digest(s string, n int) string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("%x", sum[:n])
}
