package libvirt09

import (
	"strings"

	"github.com/guestform/guestform/internal/cloudinit"
	"github.com/guestform/guestform/internal/provider/dialect"
)

// login returns the user of the seed that reaches one of a domain's disks, by itself or through a volume.
func login(domain dialect.Values, others func(string) []dialect.Values) string {
	for _, disk := range domain.Blocks("devices.disks") {
		file, named := disk.Text("source.file.file"), disk.Text("source.volume.pool")+"/"+disk.Text("source.volume.volume")
		for _, volume := range others("libvirt_volume") {
			if named == volume.Text("pool")+"/"+volume.Text("name") || file != "" && file == volume.Text("path") {
				file = strings.TrimPrefix(volume.Text("create.content.url"), "file://")
				break
			}
		}
		for _, seed := range others("libvirt_cloudinit_disk") {
			if file != "" && seed.Text("path") == file {
				return cloudinit.LoginUser(seed.Text("user_data"))
			}
		}
	}
	return ""
}
