package libvirt

import (
	"path"

	"github.com/guestform/guestform/internal/machine"
)

// ownNVRAM names the file of a machine's UEFI variables after its id. libvirt
// names it after the machine and keeps that through a rename, so a new machine
// with the old name would share the file.
func (c *conn) ownNVRAM(g *guest) error {
	nvram := g.def.FindElement("./os/nvram")
	if nvram == nil || path.Base(nvram.Text()) != g.dom.Name+"_VARS"+path.Ext(nvram.Text()) {
		return nil
	}
	g.marker.NVRAM = path.Join(path.Dir(nvram.Text()), g.id()+"_VARS"+path.Ext(nvram.Text()))
	nvram.SetText(g.marker.NVRAM)
	return c.define(g)
}

// recallNVRAM gives a doomed machine back the variables that it had before it
// changed to BIOS. libvirt deletes that file only along with a definition that
// names it. If this fails, all that stays is a small file.
func (c *conn) recallNVRAM(g *guest) {
	if g.marker.NVRAM == "" || g.def.FindElement("./os/nvram") != nil {
		return
	}
	setFirmware(g.def, machine.EFI)
	add(child(g.def, "os"), "nvram").SetText(g.marker.NVRAM)
	_ = c.define(g)
}
