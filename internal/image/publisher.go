package image

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
)

// release is a file to download and the sum its publisher gives, if any.
type release struct {
	url *url.URL
	sum checksum
}

// currentRelease asks a catalogue image's publisher what it offers now.
func (w web) currentRelease(ctx context.Context, origin Origin, tries int) (release, error) {
	dir, err := parseWebURL(origin.Dir)
	if err != nil {
		return release{}, err
	}
	file, sums := origin.File, origin.Checksums
	if origin.Pattern != "" {
		pattern, err := regexp.Compile("^(?:" + origin.Pattern + ")$")
		if err != nil {
			return release{}, fmt.Errorf("its catalogue entry has a bad pattern: %w", err)
		}
		page, err := w.text(ctx, dir, tries)
		if err != nil {
			return release{}, fmt.Errorf("directory index %s: %w", redactURL(dir), err)
		}
		if file = newestLink(page, pattern); file == "" {
			return release{}, fmt.Errorf("%s lists no file like %s; the publisher may have renamed it, so upgrade guestform or give the image's URL",
				redactURL(dir), origin.Pattern)
		}
		sums = pattern.ReplaceAllString(file, sums)
	}
	sum, err := w.publishedSum(ctx, dir.JoinPath(sums), file, tries)
	return release{url: dir.JoinPath(file), sum: sum}, err
}

// publishedSum looks file up in the checksum file at u.
func (w web) publishedSum(ctx context.Context, u *url.URL, file string, tries int) (checksum, error) {
	var sum checksum
	text, err := w.text(ctx, u, tries)
	if err == nil {
		sum, err = findChecksum(text, file)
	}
	if err != nil {
		return "", fmt.Errorf("checksum file %s: %w", redactURL(u), err)
	}
	return sum, nil
}

var (
	linkPattern   = regexp.MustCompile(`(?i)href=["']?([^"'\s<>]+)`)
	numberPattern = regexp.MustCompile(`\d+`)
)

// newestLink returns the matching file name with the highest numbers in it.
// Only the name is taken from the page, never a host or a directory.
func newestLink(page string, pattern *regexp.Regexp) string {
	var newest string
	for _, link := range linkPattern.FindAllStringSubmatch(page, -1) {
		name := path.Base(link[1])
		if pattern.MatchString(name) && cmp.Or(slices.Compare(numbers(name), numbers(newest)), cmp.Compare(name, newest)) > 0 {
			newest = name
		}
	}
	return newest
}

func numbers(name string) []uint64 {
	var all []uint64
	for _, digits := range numberPattern.FindAllString(name, -1) {
		n, _ := strconv.ParseUint(digits, 10, 64) // saturates on overflow
		all = append(all, n)
	}
	return all
}
