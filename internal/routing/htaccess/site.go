// Package htaccess evaluates .htaccess files, with Apache httpd 2.4 as the
// reference. It decides; it neither serves files nor runs scripts.
//
// The files are untrusted input. Their size, their rewrite loops and their regex
// time are bounded, and an access directive that cannot be evaluated closes its directory.
package htaccess

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"gateway/internal/transport/httpmsg"
)

// configFilename is the name of the per-directory configuration file.
const configFilename = ".htaccess"

// Site is a document root whose .htaccess files are evaluated. It is safe for concurrent use.
type Site struct {
	Cache *Cache
	// Root is an absolute, clean directory path without a trailing slash.
	Root string
	// BasePath is the URL prefix at which Root is served, without a trailing slash.
	BasePath string
	// RootIndexNames and IndexNames are the default DirectoryIndex of Root and of its subdirectories.
	RootIndexNames, IndexNames []string
	// AccessOnly restricts the result to refusals, and to rewrites and redirects that hide an existing file.
	AccessOnly bool
	// IsLocal is true if Root is on a local disk, where stat cannot block.
	IsLocal bool
}

// Contains reports whether a URL path is under BasePath.
func (s *Site) Contains(path []byte) bool { return hasPathPrefix(path, s.BasePath) }

func (s *Site) isRootPath(path []byte) bool { return len(path) == len(s.BasePath)+1 }

// Request is the input of an evaluation.
type Request struct {
	HTTP   *httpmsg.Request
	Client netip.Addr
	HTTPS  bool
	Time   time.Time
	// Path is decoded and clean, and starts with Site.BasePath. Query is as sent.
	Path, Query []byte
	// FileType is the result of the caller's own stat of Path, if it made one.
	FileType FileType
	// HasIndexFile is true if Path is a subdirectory whose own index file the caller would serve.
	HasIndexFile bool
	// Authenticator is called only if a directive requires a user.
	Authenticator Authenticator
}

// Authenticator verifies the Basic credentials of one request.
type Authenticator interface {
	// Authenticate returns the user name and status 0, or the HTTP status of the refusal.
	Authenticate(userFile string) (user []byte, status int)
	// IsGroupMember reports whether groupFile lists user under group.
	IsGroupMember(groupFile, group string, user []byte) bool
}

// Result is the output of an evaluation. Its zero value leaves the request unchanged.
type Result struct {
	// Status is that of a refusal or a redirect, and 0 if the request proceeds.
	Status int
	// Location is set for a redirect.
	Location []byte
	// Realm is set for status 401.
	Realm string
	// Body is the text of an ErrorDocument, or nil.
	Body []byte
	// Path is the decoded, clean internal target, or nil if there is none. If Status
	// is set too, the target is an ErrorDocument, to be fetched with GET.
	Path, Query []byte
	// User is the authenticated user name, or nil.
	User []byte
	// Err is the cause of status 500.
	Err error
}

// Directive locates one line of a .htaccess file.
type Directive struct {
	File string
	Line int // 0 for the file as a whole
	Text string
}

// FormatLocation returns "file:line".
func (d *Directive) FormatLocation() string {
	if d.Line == 0 {
		return d.File
	}
	return fmt.Sprintf("%s:%d", d.File, d.Line)
}

// FormatText returns the line with single spaces, shortened for display.
func (d *Directive) FormatText() string {
	const maxLength = 160
	text := strings.Join(strings.Fields(d.Text), " ")
	if len(text) > maxLength {
		return strings.ToValidUTF8(text[:maxLength], "") + "..."
	}
	return text
}

// Step is a directive that applied to a traced request.
type Step struct {
	*Directive
	Effect string
}

// Diagnostic is a directive that is not applied as written.
type Diagnostic struct {
	*Directive
	Reason string
	// ClosesDirectory is true if every request under the file's directory gets 403.
	// Otherwise the directive is ignored.
	ClosesDirectory bool
}

func (d *Diagnostic) String() string {
	effect := "ignored"
	if d.ClosesDirectory {
		effect = "every request under this directory gets 403"
	}
	if d.Line == 0 {
		return fmt.Sprintf("%s: warning: %s: %s", d.File, effect, d.Reason)
	}
	return fmt.Sprintf("%s: warning: %s: %s: %s", d.FormatLocation(), effect, d.FormatText(), d.Reason)
}
