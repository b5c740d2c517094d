package progress

import "context"

type waitingKey struct{}

// OnWaiting returns a context in which Waiting calls heard.
func OnWaiting(ctx context.Context, heard func()) context.Context {
	return context.WithValue(ctx, waitingKey{}, heard)
}

// Waiting says that an operation has done its work on the hypervisor, and from now on
// waits for its guest. Another may then start in its place.
func Waiting(ctx context.Context) {
	if heard, ok := ctx.Value(waitingKey{}).(func()); ok {
		heard()
	}
}
