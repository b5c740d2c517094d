package durable

import (
	"os"
	"time"
)

// Rename is os.Rename for a file that others may be reading.
func Rename(from, to string) error {
	return patiently(inUse, func() error { return os.Rename(from, to) })
}

// Remove is os.Remove for a file that others may be reading.
func Remove(path string) error { return patiently(inUse, func() error { return os.Remove(path) }) }

// Read is os.ReadFile for a file that others may be replacing.
func Read(path string) (data []byte, err error) {
	err = patiently(inUse, func() error {
		data, err = os.ReadFile(path)
		return err
	})
	return data, err
}

// patiently repeats an operation for about a second, while its failure is a passing one.
func patiently(passing func(error) bool, operation func() error) error {
	for pause := time.Millisecond; ; pause *= 2 {
		if err := operation(); !passing(err) || pause > time.Second {
			return err
		}
		time.Sleep(pause)
	}
}
