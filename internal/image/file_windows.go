package image

import (
	"os"

	"golang.org/x/sys/windows"
)

func inodeOf(f *os.File) (uint64, error) {
	var info windows.ByHandleFileInformation
	err := windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &info)
	return uint64(info.FileIndexHigh)<<32 | uint64(info.FileIndexLow), err
}

// nextData returns the rest of the file: holes are found by reading them.
func nextData(_ *os.File, offset, size int64) (start, end int64) {
	return offset, size
}
