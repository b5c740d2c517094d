// Package virtshared holds what the two lines of dmacvicar/libvirt have in common.
package virtshared

import (
	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/libvirt"
	"github.com/guestform/guestform/internal/project"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// Source is the provider that both lines stand in for.
const Source = "dmacvicar/libvirt"

// ProviderFields declares the provider block.
func ProviderFields() dialect.Fields {
	return dialect.Fields{"uri": dialect.String().Env("LIBVIRT_DEFAULT_URI").
		Note("QEMU only. SSH runs your own `ssh`, with a key and never a password.")}
}

// Login returns a line's dialect.Provider.Login.
func Login(line project.Dialect) func(dialect.Values) (hypervisor.Config, error) {
	return func(settings dialect.Values) (hypervisor.Config, error) {
		url, err := line.LibvirtURL(settings.Text("uri"))
		return hypervisor.Config{URL: url}, err
	}
}

// Driver returns the call's driver, which Login has made libvirt's. Only Customize can get nil.
func Driver(c *dialect.Call) *libvirt.Driver {
	driver, _ := c.Driver.(*libvirt.Driver)
	return driver
}
