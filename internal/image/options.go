package image

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/guestform/guestform/internal/environ"
)

const envMaxSize = "GUESTFORM_MAX_IMAGE_GIB"

// DefaultMaxSize is the largest image file accepted, packed or unpacked.
const DefaultMaxSize = 128 * gib

const (
	defaultStallTimeout = 30 * time.Second
	defaultRetryDelay   = 500 * time.Millisecond
)

// Options configures a Store. Only Dir is required.
type Options struct {
	// Dir holds the cache. It is created on first use.
	Dir string
	// Offline forbids every request, even to loopback.
	Offline bool
	// Client makes the requests. The default takes proxies from the environment.
	Client *http.Client
	// Catalogue replaces the built-in one.
	Catalogue []Entry
	// MaxSize replaces DefaultMaxSize.
	MaxSize int64
	// StallTimeout is how long a server may stay silent; 30 s by default.
	StallTimeout time.Duration
	// RetryDelay is the pause before the first retry; 500 ms by default. It
	// doubles with each further failure.
	RetryDelay time.Duration
}

// DefaultOptions reads the options from the environment.
func DefaultOptions() (Options, error) {
	dir, err := environ.CacheDir("images")
	if err != nil {
		return Options{}, err
	}
	opts := Options{Dir: dir, Offline: environ.Offline()}
	if text := os.Getenv(envMaxSize); text != "" {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < 1 || n > math.MaxInt32 {
			return Options{}, fmt.Errorf("%s is %q; set it to a whole number of GiB, such as 256", envMaxSize, text)
		}
		opts.MaxSize = n * gib
	}
	return opts, nil
}
