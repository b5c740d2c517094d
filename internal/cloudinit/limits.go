package cloudinit

import "fmt"

// MaxDocumentSize bounds user-data, vendor-data and network-config, each: as
// written, when unpacked, and with the YAML aliases of all its parts expanded.
const MaxDocumentSize = 4 << 20

const (
	maxYAMLDepth = 64
	// maxNesting bounds wrappings within wrappings: base64, gzip, MIME and archives.
	maxNesting = 8
	// maxPieces bounds the parts of a document and their wrappings together.
	maxPieces = 1000
)

func tooLarge() Problem {
	return errorAt(0, fmt.Sprintf("the document is larger than %d MiB; have the guest download large files instead", MaxDocumentSize>>20))
}

func tooExpanded(line int) Problem {
	return errorAt(line, fmt.Sprintf("with its aliases expanded the document is larger than %d MiB; use fewer aliases, and have the guest download large files", MaxDocumentSize>>20))
}

func tooDeep(line int) Problem {
	return errorAt(line, fmt.Sprintf("with its aliases expanded the document is deeper than %d levels; nest it less, and use no alias that refers to itself", maxYAMLDepth))
}

func tooWrapped() Problem {
	return errorAt(0, fmt.Sprintf("the data is wrapped more than %d times; use one multipart or archive", maxNesting))
}

func tooManyPieces() Problem {
	return errorAt(0, fmt.Sprintf("the document has more than %d parts and wrappings; join the small ones", maxPieces))
}
