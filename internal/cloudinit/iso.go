package cloudinit

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf16"
)

// The volume is written here, in memory, because the libraries stage their
// files on disk, and a seed holds a private key. It has one directory, listed
// twice: for plain ISO 9660 (ECMA-119), whose names Linux shows in lower case,
// and for Joliet, which keeps them as they are.
const (
	volumeLabel = "cidata"
	sectorSize  = 2048

	firstDescriptor = 16
	firstPathTable  = firstDescriptor + 3 // after the primary, Joliet and closing descriptors
	firstDirectory  = firstPathTable + 4  // each listing has a path table in both byte orders

	descriptorPrimary = 1
	descriptorJoliet  = 2
	descriptorEnd     = 255

	standardID    = "CD001"
	jolietEscape  = "%/E"
	rootRecordAt  = 156
	recordHeader  = 33
	flagDirectory = 2
)

// extent is a run of bytes that starts on a sector.
type extent struct{ sector, size int }

func sectorsFor(size int) int { return (size + sectorSize - 1) / sectorSize }

// listing is one of the two views of the volume's directory.
type listing struct {
	descriptor byte
	root       extent
	aliases    map[string]string
}

func (l listing) encode(text string) []byte {
	if l.descriptor == descriptorPrimary {
		return []byte(text)
	}
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = binary.BigEndian.AppendUint16(out, unit)
	}
	return out
}

func (l listing) fileID(name string) []byte {
	if l.descriptor == descriptorJoliet {
		return l.encode(name)
	}
	if !strings.Contains(name, ".") {
		name += "."
	}
	return l.encode(strings.ToUpper(name) + ";1")
}

// WriteISO returns an ISO 9660 volume labelled cidata, which holds the files as they are.
func WriteISO(files map[string][]byte) []byte { return writeISO(files, nil) }

// writeISO also lists files under their aliases, for plain ISO 9660 alone.
func writeISO(files map[string][]byte, aliases map[string]string) []byte {
	names := slices.Sorted(maps.Keys(files))
	listings := []listing{{descriptor: descriptorPrimary, aliases: aliases}, {descriptor: descriptorJoliet}}
	extents := map[string]extent{}

	next := firstDirectory
	for i, l := range listings {
		// A directory's size does not depend on where its files lie.
		sectors := sectorsFor(len(l.directory(names, extents)))
		listings[i].root = extent{next, sectors * sectorSize}
		next += sectors
	}
	for _, name := range names {
		extents[name] = extent{next, len(files[name])}
		next += sectorsFor(len(files[name]))
	}
	// Readers want an empty last file to start inside the volume, and disks
	// with 4 KiB sectors want an even number of ours.
	total := (next + 2) &^ 1

	image := make([]byte, total*sectorSize)
	at := func(sector int) []byte { return image[sector*sectorSize:] }
	for i, l := range listings {
		tables := firstPathTable + 2*i
		l.describe(at(firstDescriptor+i), total, tables)
		copy(at(tables), pathTable(binary.LittleEndian, l.root))
		copy(at(tables+1), pathTable(binary.BigEndian, l.root))
		copy(at(l.root.sector), l.directory(names, extents))
	}
	startDescriptor(at(firstDescriptor+len(listings)), descriptorEnd)
	for name, content := range files {
		copy(at(extents[name].sector), content)
	}
	return image
}

func startDescriptor(sector []byte, kind byte) {
	sector[0], sector[6] = kind, 1
	copy(sector[1:], standardID)
}

const pathTableSize = 10

// describe fills in a volume descriptor; the offsets are those of ECMA-119 8.4.
func (l listing) describe(sector []byte, total, tables int) {
	startDescriptor(sector, l.descriptor)
	blanks := l.encode(strings.Repeat(" ", 128))
	for _, text := range [][2]int{{8, 40}, {40, 72}, {190, 318}, {318, 446}, {446, 574}, {574, 702}, {702, 739}, {739, 776}, {776, 813}} {
		copy(sector[text[0]:text[1]], blanks)
	}
	copy(sector[40:], l.encode(volumeLabel))
	putBoth32(sector[80:], total)
	if l.descriptor == descriptorJoliet {
		copy(sector[88:], jolietEscape)
	}
	putBoth16(sector[120:], 1) // volumes in the set
	putBoth16(sector[124:], 1) // this volume's number
	putBoth16(sector[128:], sectorSize)
	putBoth32(sector[132:], pathTableSize)
	binary.LittleEndian.PutUint32(sector[140:], uint32(tables))
	binary.BigEndian.PutUint32(sector[148:], uint32(tables+1))
	copy(sector[rootRecordAt:], record([]byte{0}, l.root, flagDirectory))
	for date := range 4 {
		copy(sector[813+17*date:], "0000000000000000") // not given
	}
	sector[881] = 1 // version of the file structure
}

func pathTable(order binary.ByteOrder, root extent) []byte {
	table := make([]byte, pathTableSize)
	table[0] = 1 // length of the root's name
	order.PutUint32(table[2:], uint32(root.sector))
	order.PutUint16(table[6:], 1) // the root is its own parent
	return table
}

func (l listing) directory(names []string, extents map[string]extent) []byte {
	out := slices.Concat(record([]byte{0}, l.root, flagDirectory), record([]byte{1}, l.root, flagDirectory))
	for _, name := range slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(names), maps.Keys(l.aliases)))) {
		entry := record(l.fileID(name), extents[cmp.Or(l.aliases[name], name)], 0)
		if room := sectorSize - len(out)%sectorSize; room < len(entry) {
			out = append(out, make([]byte, room)...) // no record spans sectors
		}
		out = append(out, entry...)
	}
	return out
}

// record makes a directory record (ECMA-119 9.1). Its date is fixed, so that
// equal seeds give equal volumes.
func record(id []byte, where extent, flags byte) []byte {
	out := make([]byte, (recordHeader+len(id)+1)&^1)
	out[0] = byte(len(out))
	putBoth32(out[2:], where.sector)
	putBoth32(out[10:], where.size)
	copy(out[18:], []byte{2000 - 1900, 1, 1})
	out[25] = flags
	putBoth16(out[28:], 1)
	out[recordHeader-1] = byte(len(id))
	copy(out[recordHeader:], id)
	return out
}

func putBoth16(out []byte, value int) {
	binary.LittleEndian.PutUint16(out, uint16(value))
	binary.BigEndian.PutUint16(out[2:], uint16(value))
}

func putBoth32(out []byte, value int) {
	binary.LittleEndian.PutUint32(out, uint32(value))
	binary.BigEndian.PutUint32(out[4:], uint32(value))
}

// ReadISO returns the files in the root of an ISO 9660 volume, named as Linux
// names them when there are no Rock Ridge entries. The contents share memory
// with iso.
func ReadISO(iso []byte) (map[string][]byte, error) {
	var descriptor []byte
	for start := firstDescriptor * sectorSize; start+sectorSize <= len(iso); start += sectorSize {
		sector := iso[start : start+sectorSize]
		if string(sector[1:6]) != standardID || sector[0] == descriptorEnd {
			break
		}
		if isJoliet := sector[0] == descriptorJoliet && bytes.HasPrefix(sector[88:], []byte(jolietEscape[:2])); isJoliet || (sector[0] == descriptorPrimary && descriptor == nil) {
			descriptor = sector
		}
	}
	if descriptor == nil {
		return nil, errors.New("the seed is not an ISO 9660 volume")
	}
	directory, ok := contentOf(iso, descriptor[rootRecordAt:])
	if !ok {
		return nil, errors.New("the seed volume is cut short: its directory lies beyond its end")
	}

	files := map[string][]byte{}
	for at := 0; at < len(directory); {
		size := int(directory[at])
		if size == 0 {
			at = sectorsFor(at+1) * sectorSize
			continue
		}
		if size < recordHeader || at+size > len(directory) || recordHeader+int(directory[at+recordHeader-1]) > size {
			return nil, errors.New("the seed volume's directory is damaged")
		}
		entry := directory[at : at+size]
		at += size
		if entry[25]&flagDirectory != 0 {
			continue
		}
		name := fileName(entry[recordHeader:][:entry[recordHeader-1]], descriptor[0] == descriptorJoliet)
		if files[name], ok = contentOf(iso, entry); !ok {
			return nil, fmt.Errorf("the seed volume is cut short: %q lies beyond its end", name)
		}
	}
	return files, nil
}

func contentOf(iso, record []byte) ([]byte, bool) {
	start := uint64(binary.LittleEndian.Uint32(record[2:])) * sectorSize
	end := start + uint64(binary.LittleEndian.Uint32(record[10:]))
	if start == end {
		return []byte{}, true
	}
	if end > uint64(len(iso)) {
		return nil, false
	}
	return iso[start:end:end], true
}

func fileName(id []byte, joliet bool) string {
	name := strings.ToLower(string(id))
	if joliet {
		units := make([]uint16, len(id)/2)
		for i := range units {
			units[i] = binary.BigEndian.Uint16(id[2*i:])
		}
		name = string(utf16.Decode(units))
	}
	return strings.TrimSuffix(strings.TrimSuffix(name, ";1"), ".")
}
