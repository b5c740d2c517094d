resource "libvirt_volume" "disk" {
  name = "disk.qcow2"
  size = 16 * 1024 * 1024
}

resource "libvirt_cloudinit_disk" "seed" {
  name      = "seed.iso"
  user_data = "#cloud-config\n"
}

resource "libvirt_domain" "vm" {
  name      = "vm"
  type      = "qemu"
  memory    = 128
  machine   = "q35"
  firmware  = "/usr/share/OVMF/OVMF_CODE.fd"
  cloudinit = libvirt_cloudinit_disk.seed.id

  nvram {
    file     = "/var/lib/libvirt/qemu/nvram/vm.fd"
    template = "/usr/share/OVMF/OVMF_VARS.fd"
  }
  cpu {
    mode = "host-model"
  }
  boot_device {
    dev = var.edited ? ["cdrom", "hd"] : ["hd", "cdrom"]
  }
  disk {
    volume_id = libvirt_volume.disk.id
    scsi      = true
    wwn       = "05abcd1234567890"
  }
  filesystem {
    source   = "/var/lib/libvirt/images"
    target   = "share"
    readonly = true
  }
  console {
    type        = "pty"
    target_type = "virtio"
    target_port = "1"
  }
  graphics {
    type        = "vnc"
    listen_type = "none"
  }
  video {
    type = "vga"
  }
  xml {
    xslt = <<-XSLT
      <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
        <xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>
        <xsl:template match="/domain/devices/disk[@device='cdrom']/target"><target dev="sdz" bus="sata"/></xsl:template>
      </xsl:stylesheet>
    XSLT
  }
}
