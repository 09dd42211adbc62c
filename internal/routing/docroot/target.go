package docroot

// Kind is the type of resource that a request path maps to.
type Kind uint8

const (
	// None means that the root does not handle the path: it goes to an HTTP upstream.
	None Kind = iota
	// File is a static file that exists. The gateway sends it for a PHP
	// upstream; an HTTP upstream still gets the request.
	File
	// Script is a PHP script. Resolve checks whether it exists.
	Script
	// AddSlash is a directory with an index file, requested without its trailing slash.
	AddSlash
	// NotFound is a path that is missing or must not be served.
	NotFound
	// Forbidden is a path in a directory that the gateway has no permission to search.
	Forbidden
)

func (k Kind) String() string {
	return [...]string{"none", "file", "script", "add slash", "not found", "forbidden"}[k]
}

// PathType is what Locate found on disk at the whole path.
type PathType uint8

// The path types.
const (
	PathUnchecked PathType = iota // Locate made no stat call for the path
	PathMissing
	PathRegular
	PathDirectory
)

// Target is the resource that a request path maps to. A reused Target does not
// allocate. Its slices may alias the located path, and are valid until the next Locate.
type Target struct {
	Kind     Kind
	PathType PathType

	// ScriptName and PathInfo are a Script's FastCGI variables of those names. ScriptName includes base_path.
	ScriptName, PathInfo []byte
	// ScriptFilename and DocumentRoot are paths as PHP-FPM sees them. Resolve sets them.
	ScriptFilename, DocumentRoot []byte

	// Filename is a File's local path, and Version is its version when it was located.
	Filename []byte
	Version  Version
	// Internal marks a File that the application chose, with X-Accel-Redirect.
	Internal bool

	isOnLocalDisk bool
	path          []byte // the located path, without base_path
	isPrivate     bool   // Filename is NotFound because of its name
	indexPath     []byte // backs ScriptName for a directory index
}

// Version identifies one state of a file. Compare it with ==.
type Version struct {
	Size int64
	// Modified and Changed are mtime and ctime in Unix nanoseconds. A copy
	// that preserves mtime still updates ctime.
	Modified, Changed int64
	Device, Inode     uint64
}

type fileType uint8

const (
	otherType fileType = iota // missing, unreachable, or a device, pipe or socket
	regularType
	directoryType
)

func (t *Target) reset(r *Root) {
	t.isOnLocalDisk = r != nil && r.isOnLocalDisk
	t.Kind, t.PathType, t.Internal, t.path, t.isPrivate = None, PathUnchecked, false, nil, false
	t.ScriptName, t.PathInfo = nil, nil
	t.ScriptFilename, t.DocumentRoot = t.ScriptFilename[:0], t.DocumentRoot[:0]
}

// statFile sets Filename and Version to those of dir + path + name, with one system call.
func (t *Target) statFile(dir string, path []byte, name string) (kind fileType, err error) {
	terminated := append(append(append(append(t.Filename[:0], dir...), path...), name...), 0)
	t.Filename = terminated[:len(terminated)-1]
	t.Version, kind, err = stat(terminated, t.isOnLocalDisk)
	return kind, err
}

// hasType calls statFile, and reports whether the file has the expected type.
func (t *Target) hasType(expected fileType, dir string, path []byte, name string) bool {
	kind, err := t.statFile(dir, path, name)
	return err == nil && kind == expected
}
