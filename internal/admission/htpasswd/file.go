package htpasswd

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync/atomic"
	"time"

	"gateway/internal/routing/docroot"
	"gateway/internal/textutil"
	"gateway/internal/transport/httpmsg"
	"gateway/localcache"
)

const (
	maxFileSize = 4 << 20
	// maxCachedBytes bounds the total size of the files in one fileCache.
	maxCachedBytes  = 16 << 20
	minEntryBytes   = 4 << 10
	recheckInterval = 500 * time.Millisecond
)

// account is one line of a password file.
type account struct {
	hash          string
	checkPassword passwordChecker // nil if err is set
	err           error
	// verifiedDigest is that of the credentials that last matched. It is the cache, so no client can evict it.
	verifiedDigest atomic.Pointer[credentialDigest]
}

// allEntries yields the line number, the name and the value of each "name:value" line.
func allEntries(content []byte) iter.Seq2[int, [2]string] {
	return func(yield func(int, [2]string) bool) {
		lineNumber := 0
		for line := range strings.Lines(textutil.NormalizeLineEndings(strings.TrimPrefix(string(content), "\ufeff"))) {
			lineNumber++
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			if name != "" && name[0] != '#' && !yield(lineNumber, [2]string{name, value}) {
				return
			}
		}
	}
}

// parseAccounts keeps the first line of each user, as Apache does.
func parseAccounts(filename string, content []byte) map[string]*account {
	accounts := map[string]*account{}
	for lineNumber, entry := range allEntries(content) {
		if accounts[entry[0]] != nil {
			continue
		}
		hash, _, _ := strings.Cut(entry[1], ":") // A comment may follow.
		checkPassword, err := parseHash(hash)
		if err != nil {
			err = fmt.Errorf("%s:%d: %w", filename, lineNumber, err)
		}
		accounts[entry[0]] = &account{hash: hash, checkPassword: checkPassword, err: err}
	}
	return accounts
}

type membership struct{ group, user string }

// parseGroups reads "group: user user" lines. Group names are case-insensitive.
func parseGroups(_ string, content []byte) map[membership]bool {
	members := map[membership]bool{}
	for _, entry := range allEntries(content) {
		group := strings.ToLower(strings.TrimSpace(entry[0]))
		for user := range strings.FieldsSeq(entry[1]) {
			members[membership{group, user}] = true
		}
	}
	return members
}

// CheckFile returns the reasons why a password file cannot be read, or why users in it cannot log in.
func CheckFile(filename string) error {
	content, err := docroot.ReadRegularFile(filename, maxFileSize)
	if err != nil {
		return err
	}
	var failures []error
	accounts := parseAccounts(filename, content)
	for _, entry := range allEntries(content) {
		if account := accounts[entry[0]]; account != nil {
			failures = append(failures, account.err)
			delete(accounts, entry[0])
		}
	}
	return errors.Join(failures...)
}

// fileCache holds parsed files, and checks each for changes at most once per recheckInterval.
type fileCache[T any] struct {
	parse func(filename string, content []byte) T
	files *localcache.Map[*cachedFile[T]]
}

func newFileCache[T any](parse func(filename string, content []byte) T) fileCache[T] {
	return fileCache[T]{parse: parse, files: localcache.NewMap[*cachedFile[T]](maxCachedBytes)}
}

type cachedFile[T any] struct {
	value     T
	err       error
	version   docroot.Version
	checkedAt atomic.Int64 // Unix nanoseconds
}

func (c *fileCache[T]) getFile(filename string, now time.Time) (T, error) {
	file := c.files.Get(httpmsg.ViewBytes(filename))
	if file == nil || now.Sub(time.Unix(0, file.checkedAt.Load())).Abs() >= recheckInterval {
		version, _, _, err := docroot.StatPath(append([]byte(filename), 0), false)
		if file == nil || err != nil || file.err != nil || file.version != version {
			file = c.loadFile(filename, version)
		}
		file.checkedAt.Store(now.UnixNano())
	}
	return file.value, file.err
}

func (c *fileCache[T]) loadFile(filename string, version docroot.Version) *cachedFile[T] {
	content, err := docroot.ReadRegularFile(filename, maxFileSize)
	file := &cachedFile[T]{value: c.parse(filename, content), err: err, version: version}
	c.files.Set(filename, file, max(minEntryBytes, len(content)))
	return file
}
