package libvirt08

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/guestform/guestform/internal/provider/dialect"
	"github.com/guestform/guestform/internal/provider/virtshared"
)

const defaultFirmwareConfig = "opt/com.coreos/config"

// domain mirrors the arguments of a libvirt_domain.
type domain struct {
	ID          string              `json:"id,omitempty"`
	Name        string              `json:"name,omitempty"`
	Description string              `json:"description,omitempty"`
	Type        string              `json:"type,omitempty"`
	VCPU        uint                `json:"vcpu,omitempty"`
	Memory      uint                `json:"memory,omitempty"`
	CPU         cpus                `json:"cpu,omitempty"`
	Arch        string              `json:"arch,omitempty"`
	Machine     string              `json:"machine,omitempty"`
	Emulator    string              `json:"emulator,omitempty"`
	Firmware    string              `json:"firmware,omitempty"`
	NVRAM       []nvram             `json:"nvram,omitempty"`
	Kernel      string              `json:"kernel,omitempty"`
	Initrd      string              `json:"initrd,omitempty"`
	Cmdline     []map[string]string `json:"cmdline,omitempty"`
	Boot        []bootDevice        `json:"boot_device,omitempty"`
	CloudInit   string              `json:"cloudinit,omitempty"`
	Ignition    string              `json:"coreos_ignition,omitempty"`
	FwCfgName   string              `json:"fw_cfg_name,omitempty"`
	Disks       []disk              `json:"disk,omitempty"`
	Filesystems []filesystem        `json:"filesystem,omitempty"`
	NICs        []nic               `json:"network_interface,omitempty"`
	Graphics    []graphics          `json:"graphics,omitempty"`
	Video       []video             `json:"video,omitempty"`
	Consoles    []console           `json:"console,omitempty"`
	TPM         []tpm               `json:"tpm,omitempty"`
	XML         []stylesheet        `json:"xml,omitempty"`
	Running     bool                `json:"running"`
	Autostart   bool                `json:"autostart"`
	Agent       bool                `json:"qemu_agent"`
}

type cpu struct {
	Mode string `json:"mode"`
}

type cpus []cpu

// UnmarshalJSON also takes the map that releases up to 0.6.10 have.
func (c *cpus) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		data = fmt.Appendf(nil, "[%s]", data)
	}
	return json.Unmarshal(data, (*[]cpu)(c))
}

type nvram struct {
	File     string `json:"file"`
	Template string `json:"template"`
}

type bootDevice struct {
	Dev []string `json:"dev,omitempty"`
}

type disk struct {
	VolumeID    string `json:"volume_id"`
	URL         string `json:"url"`
	File        string `json:"file"`
	BlockDevice string `json:"block_device"`
	SCSI        bool   `json:"scsi"`
	WWN         string `json:"wwn"`
}

type filesystem struct {
	AccessMode string `json:"accessmode"`
	Source     string `json:"source"`
	Target     string `json:"target"`
	ReadOnly   bool   `json:"readonly"`
}

type nic struct {
	NetworkID   string   `json:"network_id"`
	Network     string   `json:"network_name"`
	Bridge      string   `json:"bridge"`
	VEPA        string   `json:"vepa"`
	Private     string   `json:"private"`
	Macvtap     string   `json:"macvtap"`
	Passthrough string   `json:"passthrough"`
	MAC         string   `json:"mac"`
	Hostname    string   `json:"hostname"`
	Addresses   []string `json:"addresses,omitempty"`
	Wait        bool     `json:"wait_for_lease"`
}

type graphics struct {
	Type          string `json:"type"`
	AutoPort      bool   `json:"autoport"`
	ListenType    string `json:"listen_type"`
	ListenAddress string `json:"listen_address"`
	WebSocket     int    `json:"websocket"`
}

type video struct {
	Type string `json:"type"`
}

type console struct {
	Type       string `json:"type"`
	Path       string `json:"source_path"`
	Host       string `json:"source_host"`
	Service    string `json:"source_service"`
	TargetPort string `json:"target_port"`
	TargetType string `json:"target_type"`
}

type tpm struct {
	Model      string `json:"model"`
	Backend    string `json:"backend_type"`
	Device     string `json:"backend_device_path"`
	Secret     string `json:"backend_encryption_secret"`
	Version    string `json:"backend_version"`
	Persistent bool   `json:"backend_persistent_state"`
}

func domainFields(cpuIsMap bool) dialect.Fields {
	text, flag := dialect.String(), dialect.Bool()
	fields := dialect.Fields{
		"name": text.Required(), "description": text, "type": text.Default("kvm"),
		"metadata": text.Unsupported().Note("Upstream takes it and does nothing with it."),
		"vcpu":     dialect.Int().Default(1).Between(1, 16384), "memory": dialect.Int().Default(512).Between(1, 1<<40),
		"cpu":  dialect.Block(dialect.Fields{"mode": text.Computed()}).Computed(),
		"arch": text.Computed().ForceNew(), "machine": text.Computed(), "emulator": text.Computed(),
		"firmware": text, "nvram": dialect.Block(dialect.Fields{"file": text.Computed(), "template": text.Computed()}).Computed(),
		"kernel": text, "initrd": text, "cmdline": dialect.List(dialect.Map(text)),
		"boot_device": dialect.Blocks(dialect.Fields{"dev": dialect.List(text.OneOf("hd", "cdrom", "network", "fd"))}),
		"cloudinit":   text, "coreos_ignition": text.Default(""), "fw_cfg_name": text.Default(defaultFirmwareConfig),
		"running": flag.Default(true), "autostart": flag.Computed(), "qemu_agent": flag.Default(false),
		"disk": dialect.Blocks(dialect.Fields{
			"volume_id": text, "url": text, "file": text, "block_device": text, "scsi": flag.Default(false), "wwn": text.Computed().Check(checkWWN),
		}),
		"filesystem": dialect.Blocks(dialect.Fields{
			"accessmode": text.Default("mapped"), "source": text.Required(), "target": text.Required(), "readonly": flag.Default(true),
		}),
		"network_interface": dialect.Blocks(dialect.Fields{
			"network_id": text.Computed(), "network_name": text.Computed(), "bridge": text, "vepa": text, "private": text, "macvtap": text, "passthrough": text,
			"mac": text.Computed().Same(strings.EqualFold).Check(checkMAC), "hostname": text.Computed(),
			"addresses": dialect.List(text).Computed(), "wait_for_lease": flag,
		}),
		"graphics": dialect.Block(dialect.Fields{
			"type": text.Default("spice").OneOf("spice", "vnc"), "autoport": flag.Default(true), "websocket": dialect.Int(),
			"listen_type": text.Default("none"), "listen_address": text.Default("127.0.0.1"),
		}),
		"video": dialect.Block(dialect.Fields{"type": text.Default("cirrus")}),
		"console": dialect.Blocks(dialect.Fields{
			"type": text.Required(), "source_path": text, "source_host": text.Default("127.0.0.1"), "source_service": text.Default("0"),
			"target_port": text.Required().Check(checkPort), "target_type": text,
		}),
		"tpm": dialect.Block(dialect.Fields{
			"model": text, "backend_type": text.Default("emulator").OneOf("emulator", "passthrough"), "backend_device_path": text,
			"backend_encryption_secret": text, "backend_version": text, "backend_persistent_state": flag,
		}),
		"xml": virtshared.XMLBlock(),
	}
	if cpuIsMap {
		fields["cpu"] = dialect.Map(text)
	}
	return fields
}

func checkMAC(text string) error {
	if mac, err := net.ParseMAC(text); text != "" && (err != nil || len(mac) != 6 || mac[0]&1 != 0 || !strings.EqualFold(mac.String(), text)) {
		return fmt.Errorf("%q is not a NIC's MAC address: write one such as 52:54:00:12:34:56, whose first byte is even", text)
	}
	return nil
}

var wwnForm = regexp.MustCompile(`^((0x)?[[:xdigit:]]{16})?$`)

func checkWWN(text string) error {
	if !wwnForm.MatchString(text) {
		return fmt.Errorf("%q is not a WWN: write 16 hexadecimal digits", text)
	}
	return nil
}

func checkPort(text string) error {
	if _, err := strconv.ParseUint(text, 10, 16); err != nil && text != "" {
		return fmt.Errorf("%q is not valid: write a whole number from 0 to 65535", text)
	}
	return nil
}
