#cloud-config
# The disk's id ends in its name in `disks`. It is formatted only if it holds nothing.
runcmd:
  - |
    set -e
    disk=$(ls /dev/disk/by-id/*[-_]data | head -n 1)
    blkid --probe "$disk" || mkfs.ext4 -L data "$disk"
    echo 'LABEL=data /srv ext4 defaults,nofail 0 2' >>/etc/fstab
    mount /srv
