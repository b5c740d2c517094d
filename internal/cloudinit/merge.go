package cloudinit

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

// merge returns first completed by second, and changes neither. Mappings merge
// by key, and lists gain the entries they lack. Anywhere else first wins,
// unless it is missing or empty.
func merge(first, second *yaml.Node) *yaml.Node {
	switch a, b := shapeOf(first), shapeOf(second); {
	case a == shapeNull && second != nil:
		return second
	case a == shapeMap && b == shapeMap:
		out := &yaml.Node{Kind: yaml.MappingNode, Content: slices.Clone(first.Content)}
		for key, value := range pairs(second) {
			set(out, key.Value, merge(get(first, key.Value), value))
		}
		return out
	case a == shapeList && b == shapeList:
		out := list(slices.Clone(first.Content)...)
		for _, item := range second.Content {
			if !slices.ContainsFunc(first.Content, func(n *yaml.Node) bool { return sameNode(n, item) }) {
				out.Content = append(out.Content, item)
			}
		}
		return out
	}
	return first
}

// override returns what cloud-init makes of a value that is set in user-data
// and in vendor-data: mappings merge by key, and otherwise user-data wins.
func override(user, vendor *yaml.Node) *yaml.Node {
	if user == nil {
		return vendor
	}
	if shapeOf(user) != shapeMap {
		return user
	}
	out := &yaml.Node{Kind: yaml.MappingNode, Content: slices.Clone(user.Content)}
	for key, value := range pairs(vendor) {
		set(out, key.Value, override(get(user, key.Value), value))
	}
	return out
}
