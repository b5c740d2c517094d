package libvirt

import (
	"os"
	"path"

	"github.com/beevik/etree"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
	"github.com/guestform/guestform/internal/machine"
)

// ownNVRAM names the file of a machine's new UEFI variables after its id. libvirt
// names it after the machine, so that a rename would lose the variables, or leave
// them to be shared with the next machine of the old name.
func (c *conn) ownNVRAM(g *guest) error {
	nvram := c.spellOutNVRAM(g)
	if nvram == nil || path.Base(nvram.Text()) != g.dom.Name+"_VARS"+path.Ext(nvram.Text()) {
		return nil
	}
	g.marker.NVRAM = path.Join(path.Dir(nvram.Text()), g.id()+"_VARS"+path.Ext(nvram.Text()))
	nvram.SetText(g.marker.NVRAM)
	return c.define(g)
}

// spellOutNVRAM returns g's <nvram>, or nil if it has none. Before libvirt 9.2 a
// definition leaves it out, and each start works it out from the machine's name.
func (c *conn) spellOutNVRAM(g *guest) *etree.Element {
	if nvram := g.def.FindElement("./os/nvram"); nvram != nil || xmldoc.AttrAt(g.def, "os", "firmware") != "efi" {
		return nvram
	}
	dir := "/var/lib/libvirt/qemu/nvram"
	if c.cfg.Target.Session() {
		config, err := os.UserConfigDir()
		if err != nil || !c.cfg.Target.Local() {
			return nil
		}
		dir = path.Join(config, "libvirt/qemu/nvram")
	}
	nvram := add(child(g.def, "os"), "nvram")
	nvram.SetText(path.Join(dir, g.dom.Name+"_VARS.fd"))
	return nvram
}

// preferLoader has a declared UEFI loader take the place of libvirt's choice of one.
// Before 9.2, libvirt refuses a definition with both.
func (c *conn) preferLoader(def *etree.Element) {
	loader := def.FindElement("./os/loader[@type='pflash']")
	if c.host.version >= versionKeptLoader || loader == nil || loader.Text() == "" {
		return
	}
	section := loader.Parent()
	section.RemoveAttr("firmware")
	if wishes := section.SelectElement("firmware"); wishes != nil {
		section.RemoveChild(wishes)
	}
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
