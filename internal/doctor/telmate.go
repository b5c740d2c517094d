package doctor

import "github.com/guestform/guestform/internal/project"

func (e *exam) checkTelmate(r *project.Resource) {
	switch kind(r) {
	case "vm_qemu":
		e.checkKeys(r, r.Get("sshkeys"))
	case "lxc":
		e.checkKeys(r, r.Get("ssh_public_keys"))
	case "cloud_init_disk":
		e.checkSeed(r)
	}
}
