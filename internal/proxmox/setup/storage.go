package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/guestform/guestform/internal/proxmox/api"
)

const (
	importContent = "import"
	// usualStorage is the directory that every node is installed with.
	usualStorage = "local"
)

func holdsFiles(storage api.Object) bool {
	return slices.Contains([]string{"dir", "nfs", "cifs", "cephfs", "glusterfs", "btrfs"}, storage["type"])
}

func takesImports(storage api.Object) bool {
	return slices.Contains(storage.List("content"), importContent)
}

// storagesToChange returns the named storages that lack the import content type.
func storagesToChange(all []api.Object, named []string) ([]api.Object, error) {
	usable := slices.DeleteFunc(slices.Clone(all), func(s api.Object) bool { return !holdsFiles(s) || s.Bool("disable") })
	if len(usable) == 0 {
		return nil, errors.New("no enabled storage holds files, so none can take images: add a directory, NFS, SMB or CephFS storage under Datacenter > Storage")
	}
	slices.SortFunc(usable, func(a, b api.Object) int { return strings.Compare(a["storage"], b["storage"]) })
	var ids []string
	for _, storage := range usable {
		ids = append(ids, storage["storage"])
	}
	if len(named) == 0 {
		named = []string{slices.MinFunc(usable, func(a, b api.Object) int { return rank(a) - rank(b) })["storage"]}
	}
	if unusable := without(named, ids); len(unusable) > 0 {
		return nil, fmt.Errorf("the storage %s %s: give -storage one of %s", unusable[0], whyUnusable(all, unusable[0]), strings.Join(ids, ", "))
	}
	return slices.DeleteFunc(usable, func(s api.Object) bool { return !slices.Contains(named, s["storage"]) || takesImports(s) }), nil
}

// rank is lowest for the best storage for images: one that every node has, then
// one that needs no change, then the usual one.
func rank(storage api.Object) (rank int) {
	for _, good := range []bool{storage["nodes"] == "", takesImports(storage), storage["storage"] == usualStorage} {
		if rank *= 2; !good {
			rank++
		}
	}
	return rank
}

func whyUnusable(all []api.Object, id string) string {
	switch at := slices.IndexFunc(all, func(s api.Object) bool { return s["storage"] == id }); {
	case at < 0:
		return "does not exist"
	case !holdsFiles(all[at]):
		return fmt.Sprintf("is of type %s, which cannot take image files", all[at]["type"])
	}
	return "is disabled"
}

// addImport reads the storage afresh, because one digest covers all storages and
// any change to another makes it stale.
func addImport(ctx context.Context, client *api.Client, id string, report func(string)) error {
	return client.Repeat(ctx, func() error {
		storage, err := api.Get[api.Object](ctx, client, api.Path("storage", id), nil)
		if err != nil {
			return fmt.Errorf("cannot read the storage %s: %w", id, err)
		}
		s := allowImport(storage)
		if !takesImports(storage) {
			if err := s.run(ctx, client); err != nil {
				return err
			}
		}
		report(s.done)
		return nil
	})
}
