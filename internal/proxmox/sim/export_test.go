package sim

import "github.com/guestform/guestform/internal/proxmox/sim/param"

// Declarations returns the parameters of each endpoint.
func Declarations(version int) map[string]param.Set {
	all := map[string]param.Set{}
	for _, rt := range declareRoutes(version) {
		all[rt.String()] = rt.params
	}
	return all
}
