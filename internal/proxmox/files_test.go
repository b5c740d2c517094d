package proxmox_test

import (
	"context"
	"strings"
	"testing"

	"github.com/guestform/guestform/internal/proxmox"
)

// recitingShell answers as a node does, and keeps the commands.
type recitingShell struct {
	proxmox.Shell
	imported string
	commands []string
}

func (s *recitingShell) Administer(_ context.Context, _ string, command ...string) (string, error) {
	if s.commands = append(s.commands, strings.Join(command, "|")); command[0] == "pvesm" {
		return "/var/lib/vz/template/iso/my debian.img\n", nil
	}
	return "importing disk '/var/lib/vz/template/iso/my debian.img' to VM 100 ...\ntransferred 1.0 MiB\n" + s.imported, nil
}

func TestImportImageReadsEachReleasesAnswer(t *testing.T) {
	for said, want := range map[string]string{
		"Successfully imported disk as 'unused0:local-lvm:vm-100-disk-0'\n": "local-lvm:vm-100-disk-0",
		"unused1: successfully imported disk 'local-lvm:vm-100-disk-1'\n":   "local-lvm:vm-100-disk-1",
		"": "",
	} {
		shell := &recitingShell{imported: said}
		got, err := proxmox.ImportImage(t.Context(), shell, "pve1", 100, "local:iso/my debian.img", "local-lvm", "raw")
		if got != want || (err == nil) != (want != "") || shell.commands[1] != "qm|disk|import|100|/var/lib/vz/template/iso/my debian.img|local-lvm|--format|raw" {
			t.Errorf("%q gave %q, %v, by %q", said, got, err, shell.commands)
		}
	}
}
