package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/guestform/guestform/internal/hypervisor"
	"github.com/guestform/guestform/internal/image"
	"github.com/guestform/guestform/internal/machine"
	"github.com/guestform/guestform/internal/owner"
	"github.com/guestform/guestform/internal/progress"
	"github.com/guestform/guestform/internal/size"
)

func (a *app) imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "image", Short: "List, download and remove images", SuggestFor: []string{"images"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf("there is no command \"image %s\": use image ls, image pull or image prune", args[0])
			}
			return cmd.Help()
		},
	}
	cmd.AddCommand(a.imageLsCommand(), a.imagePullCommand(), a.imagePruneCommand())
	return cmd
}

func openStore() (*image.Store, error) {
	options, err := image.DefaultOptions()
	if err != nil {
		return nil, err
	}
	return image.NewStore(options), nil
}

// imagePlace is where an image command works: the local cache or a hypervisor.
type imagePlace struct {
	hypervisor bool
	url        string
}

func (p *imagePlace) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.hypervisor, "hypervisor", false, "work on the base images of the hypervisor at GUESTFORM_URL, or of the local one")
	cmd.Flags().StringVar(&p.url, "url", "", "work on the base images of the hypervisor at this `URL`")
}

func (p *imagePlace) onHypervisor() bool { return p.hypervisor || p.url != "" }

// baseImages connects to a hypervisor for one request about its images.
func (a *app) baseImages(ctx context.Context, url string, request func(machine.Images, context.Context) ([]machine.Image, error)) ([]machine.Image, error) {
	project, err := owner.OpenProject(".")
	if err != nil {
		return nil, err
	}
	driver, err := a.Open(hypervisor.Config{URL: url, Project: project, Progress: a.display.Send})
	if err != nil {
		return nil, err
	}
	defer driver.Close()
	return request(driver, ctx)
}

func (a *app) imageLsCommand() *cobra.Command {
	var place imagePlace
	cmd := &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the catalogue and the cached images",
		Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !place.onHypervisor() {
				return a.listLocalImages()
			}
			images, err := a.baseImages(cmd.Context(), place.url, machine.Images.ListImages)
			if err != nil {
				return err
			}
			rows := [][]string{{"ID", "STORAGE", "FORMAT", "SIZE", "DISK"}}
			for _, img := range images {
				rows = append(rows, []string{img.ID, img.Storage, img.Format, img.FileSize.Approx(), img.VirtualSize.Approx()})
			}
			writeTable(a.Stdout, rows)
			return nil
		},
	}
	place.addFlags(cmd)
	return cmd
}

func (a *app) listLocalImages() error {
	store, err := openStore()
	if err != nil {
		return err
	}
	cached, err := store.List()
	if err != nil {
		return err
	}
	rows := [][]string{{"CATALOGUE", "ALSO", "ARCH", "DESCRIPTION"}}
	for _, entry := range image.Catalogue() {
		rows = append(rows, []string{
			entry.Name, strings.Join(entry.Aliases, ", "), strings.Join(slices.Sorted(maps.Keys(entry.Sources)), ", "), entry.Description,
		})
	}
	writeTable(a.Stdout, rows)
	fmt.Fprintln(a.Stdout)
	if len(cached) == 0 {
		fmt.Fprintln(a.Stdout, "The cache is empty. `guestform apply` fills it, and so does `guestform image pull NAME`.")
		return nil
	}
	rows = [][]string{{"CACHED", "ARCH", "SIZE", "FETCHED", "SHA256", "STATUS"}}
	for _, img := range cached {
		status := "current"
		if img.Superseded {
			status = "superseded"
		} else if img.InPlace {
			status = "your file"
		}
		fetched := ""
		if !img.Fetched.IsZero() {
			fetched = img.Fetched.Local().Format(time.DateOnly)
		}
		rows = append(rows, []string{img.Source, img.Arch, size.Bytes(img.FileSize).Approx(), fetched, fmt.Sprintf("%.12s", img.Digest), status})
	}
	writeTable(a.Stdout, rows)
	return nil
}

func (a *app) imagePullCommand() *cobra.Command {
	var request image.Request
	cmd := &cobra.Command{
		Use: "pull IMAGE...", Short: "Download and verify images ahead of their use", Args: arity(1, unlimited),
		Long: "Download and verify images ahead of their use. IMAGE is a catalogue name, a URL or a file.\nEach image's id goes to standard output.",
		ValidArgsFunction: func(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
			for _, entry := range image.Catalogue() {
				names = append(names, cobra.CompletionWithDesc(entry.Name, entry.Description))
			}
			return names, cobra.ShellCompDirectiveDefault
		},
		RunE: func(cmd *cobra.Command, sources []string) error {
			store, err := openStore()
			if err != nil {
				return err
			}
			defer a.display.Animate()()
			var errs []error
			for _, request.Source = range sources {
				if cmd.Context().Err() == nil {
					errs = append(errs, a.pull(cmd.Context(), store, request))
				}
			}
			return collect(errs)
		},
	}
	cmd.Flags().StringVar(&request.Arch, "arch", "", "`amd64` or arm64 (default: this computer's)")
	cmd.Flags().BoolVar(&request.Root, "container", false, "the images are root archives for containers on libvirt")
	cmd.Flags().StringVar(&request.Checksum, "checksum", "", "the expected `sha256:HEX` or sha512:HEX, or the URL of a checksum file")
	return cmd
}

func (a *app) pull(ctx context.Context, store *image.Store, request image.Request) error {
	if err := store.Check(request); err != nil {
		return err
	}
	sink, subject := progress.Sink(a.display.Send), "image "+image.Redact(request.Source)
	sink.Step(subject, "looking it up")
	img, err := store.Fetch(ctx, request, func(p image.Progress) {
		sink.Send(progress.Event{Subject: subject, Text: p.Stage, Bytes: p.Done, Total: p.Total})
	})
	if err == nil && img.Warning != "" {
		// An apply settles for the cached image, but a pull was asked for the current one.
		err = errors.New(img.Warning)
	}
	sink.Finish(subject, "ready, "+size.Bytes(img.FileSize).Approx(), err == nil)
	if err == nil {
		fmt.Fprintln(a.display.Above(a.Stdout), machine.ImageID(img.Digest))
	}
	return err
}

func (a *app) imagePruneCommand() *cobra.Command {
	var place imagePlace
	var all bool
	cmd := &cobra.Command{
		Use: "prune", Short: "Remove superseded images from the cache, or unused ones from a hypervisor",
		Args: arity(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var removed []string
			var freed size.Bytes
			var err error
			switch {
			case place.onHypervisor() && all:
				return errors.New("-all is for the cache on this computer: a hypervisor keeps the images that its machines need")
			case place.onHypervisor():
				var images []machine.Image
				images, err = a.baseImages(cmd.Context(), place.url, machine.Images.PruneImages)
				for _, img := range images {
					removed, freed = append(removed, img.ID+" from "+img.Storage), freed+img.FileSize
				}
			default:
				var store *image.Store
				if store, err = openStore(); err != nil {
					return err
				}
				var images []image.Image
				images, err = store.Prune(all)
				for _, img := range images {
					removed, freed = append(removed, fmt.Sprintf("%s (%.12s)", img.Source, img.Digest)), freed+size.Bytes(img.FileSize)
				}
			}
			for _, name := range removed {
				fmt.Fprintln(a.Stdout, "Removed", name)
			}
			if len(removed) > 0 {
				fmt.Fprintf(a.Stdout, "Freed %s.\n", freed.Approx())
			} else if err == nil {
				fmt.Fprintln(a.Stdout, "There is nothing to remove.")
			}
			return err
		},
	}
	place.addFlags(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "empty the cache; machines do not depend on it")
	return cmd
}
