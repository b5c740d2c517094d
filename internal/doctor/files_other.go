//go:build !linux

package doctor

// Only Linux has a system daemon that runs QEMU as another user.

func rightsOn(string) (fileRights, bool) { return fileRights{}, false }

func attribute(string, string) []byte { return nil }
