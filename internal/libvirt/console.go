package libvirt

import (
	"context"
	"errors"
	"fmt"
	"io"

	virt "github.com/digitalocean/go-libvirt"

	"github.com/guestform/guestform/internal/machine"
)

// rotatedLogs is how many old parts of a log libvirt keeps, as NAME.0 and up.
const rotatedLogs = 3

// consoleLog reads the log of a serial port. The log lies in a storage pool,
// which is what lets the API read it on a remote host.
type consoleLog struct {
	driver *Driver
	ref    volumeRef
	offset int64
}

// ConsoleLog implements machine.Guests.
func (d *Driver) ConsoleLog(ctx context.Context, id string) (machine.ConsoleLog, error) {
	_, g, err := d.load(ctx, id)
	if err != nil {
		return nil, err
	}
	if g.marker.Console.isZero() {
		return nil, fmt.Errorf("machine %q: %w, because guestform did not make it", g.dom.Name, machine.ErrNoConsoleLog)
	}
	return &consoleLog{driver: d, ref: g.marker.Console}, nil
}

// Next implements machine.ConsoleLog.
func (l *consoleLog) Next(ctx context.Context) ([]byte, error) {
	c, err := l.driver.connect(ctx)
	if err != nil {
		return nil, err
	}
	handle, length, err := c.consoleLength(ctx, l.ref)
	if err != nil {
		return nil, err
	}
	if length < l.offset {
		// The log was rotated, or the machine was started again.
		l.offset = 0
	}
	if length == l.offset {
		return nil, nil
	}
	text, err := c.streams.download(ctx, handle, l.offset, length-l.offset)
	if err != nil {
		if _, now, _ := c.consoleLength(ctx, l.ref); now < length && ctx.Err() == nil {
			// That happened just now. The next call starts from the top.
			l.offset = 0
			return nil, nil
		}
		return nil, fmt.Errorf("cannot read the console log %s: %w", l.ref, err)
	}
	l.offset += int64(len(text))
	return text, nil
}

// consoleLength is 0 for a log that is not there: each start makes it anew.
func (c *conn) consoleLength(ctx context.Context, ref volumeRef) (virt.StorageVol, int64, error) {
	handle := virt.StorageVol{Pool: ref.Pool, Name: ref.Name}
	if length, err := c.fileSize(handle); err == nil {
		return handle, length, nil
	}
	handle, err := c.lookupVolume(ctx, ref)
	if errors.Is(err, machine.ErrNotFound) {
		return handle, 0, nil
	} else if err != nil {
		return handle, 0, err
	}
	length, err := c.fileSize(handle)
	return handle, length, err
}

// consoleVolumes returns the log at ref and its rotated parts.
func (c *conn) consoleVolumes(ref volumeRef) []volumeRef {
	if ref.isZero() {
		return nil
	}
	refs := []volumeRef{ref}
	p, err := c.lookupPool(ref.Pool)
	for i := 0; err == nil && i < rotatedLogs; i++ {
		part := p.ref(fmt.Sprintf("%s.%d", ref.Name, i))
		if _, found, _ := c.listed(p, part.Name); found {
			refs = append(refs, part)
		}
	}
	return refs
}

// Attach implements machine.Guests.
func (d *Driver) Attach(ctx context.Context, id string, in io.Reader, out io.Writer) error {
	c, dom, err := d.domain(ctx, id)
	if err != nil {
		return err
	}
	target := d.cfg.Target
	if c.containers {
		target = target.Containers()
	}
	rpc, err := target.Connect(ctx)
	if err != nil {
		return err
	}
	defer hangUp(rpc)
	err = untilDone(ctx, func() error { return rpc.DomainOpenConsoleBidirectional(dom, nil, in, out, 0) })
	if err == nil || ctx.Err() != nil {
		return nil
	}
	if isCode(err, virt.ErrOperationFailed) {
		return fmt.Errorf("cannot attach to machine %q; leave its console wherever else it is open: %w", dom.Name, err)
	}
	return fmt.Errorf("cannot attach to machine %q: %w", dom.Name, err)
}
