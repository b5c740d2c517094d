package image

import (
	"os"

	"github.com/guestform/guestform/internal/size"
)

// DataSize returns how many bytes of the image's file are not zero, or 0 if that
// cannot be told.
func (img Image) DataSize() size.Bytes {
	file, err := os.Open(img.Path)
	if err != nil {
		return 0
	}
	defer file.Close()
	extents, err := DataExtents(file, img.FileSize)
	if err != nil {
		return 0
	}
	var sum int64
	for _, extent := range extents {
		sum += extent.Length
	}
	return size.Bytes(sum)
}
