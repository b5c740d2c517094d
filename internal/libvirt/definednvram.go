package libvirt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/beevik/etree"
	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/libvirt/xmldoc"
)

// variablesOf returns the file of the domain's UEFI variables under def, or "" if it has none or that is not known.
func (u *redefinition) variablesOf(def *etree.Element) string {
	if nvram := u.spellOutNVRAM(&guest{dom: u.g.dom, def: def.Copy()}); nvram != nil {
		return strings.TrimSpace(nvram.Text())
	}
	return ""
}

// unshareVariables gives a new domain a file of its own, if the one that libvirt has named
// after it is that of a domain which once had its name. Deleting either would delete the file.
func (u *redefinition) unshareVariables() error {
	file, shared := u.variablesOf(u.g.def), false
	if declared := u.want.FindElement("./os/nvram"); file == "" || declared != nil && declared.Text() != "" {
		return nil
	}
	err := u.eachOfKind(func(dom virt.Domain, def *etree.Element, _ bool) {
		nvram := def.FindElement("./os/nvram")
		shared = shared || dom.UUID != u.g.dom.UUID && nvram != nil && nvram.Text() == file
	})
	if err != nil || !shared {
		return err
	}
	return u.ownNVRAM(u.g)
}

// noteVariables says what a change does to the UEFI variables, where that may be a surprise.
func (u *redefinition) noteVariables() {
	old, next := u.variablesOf(u.g.def), u.variablesOf(u.next)
	refits := slices.ContainsFunc(u.edits, func(e xmldoc.Edit) bool {
		return strings.HasPrefix(e.Path, "os/firmware") || strings.HasPrefix(e.Path, "os/loader") || e.Path == "os/nvram@template"
	})
	about := func(what string) string { return fmt.Sprintf("Domain %q %s its UEFI variables", u.g.dom.Name, what) }
	switch {
	case old == "":
	case u.Boots && u.Want.StartFlags&virt.DomainStartResetNvram != 0:
		u.Notef(about("loses"), "create.reset_nvram erases its boot entries and keys at each start by an apply. Remove it to keep them.")
	case next == "" || u.Partial:
	case next != old:
		u.Notef(about("lets go of"), "Its boot entries and keys stay in %s. To keep them, copy that to %s first.", old, next)
	case refits:
		u.Notef(about("keeps"), "If it has ever started, the keys of a new template are not enrolled, and a loader of another size cannot use them. "+
			"For new ones, stop it and delete %s.", old)
	}
}
