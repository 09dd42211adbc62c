package docroot

import "bytes"

var (
	phpExtensions = newNameSet("php phps phpt pht phtm phtml phar inc")
	// assetExtensions are those of media, fonts, documents and page assets, which no editor gives to a copy of a script.
	assetExtensions = newNameSet(
		"css js mjs map wasm woff woff2 ttf otf eot",
		"png jpg jpeg gif webp avif svg ico bmp tif tiff heic mp3 m4a ogg wav flac mp4 m4v mov webm",
		"pdf epub doc docx xls xlsx ppt pptx odt ods odp rtf",
	)
	// copyExtensions are those that a copy of a file gets.
	copyExtensions = newNameSet(backupExtensionList, "txt gz bz2 xz")
)

// splitScript cuts path after the first segment that ends in ".php". With no
// such segment, name is the whole path.
func splitScript(path []byte) (name, pathInfo []byte, isScript bool) {
	if index := bytes.Index(path, []byte(".php/")); index >= 0 {
		end := index + len(".php")
		return path[:end], path[end:], true
	}
	return path, nil, bytes.HasSuffix(path, []byte(".php"))
}

// isForbiddenPath reports whether path must not be looked up: it is relative, has
// a NUL, or has a dot segment other than .well-known. That includes "..", so no
// path can escape the root, even if the caller has not cleaned it.
func isForbiddenPath(path []byte) bool {
	return len(path) == 0 || path[0] != '/' || bytes.IndexByte(path, 0) >= 0 || indexDotSegment(path) >= 0
}

// indexDotSegment returns the index of the slash before the first segment that
// starts with a dot and is not .well-known, or -1.
func indexDotSegment(path []byte) int {
	for rest := path; ; {
		_, after, found := bytes.Cut(rest, []byte("/."))
		if !found {
			return -1
		}
		var wellKnown bool
		if rest, wellKnown = bytes.CutPrefix(after, []byte("well-known")); !wellKnown || len(rest) > 0 && rest[0] != '/' {
			return len(path) - len(after) - len("/.")
		}
	}
}

// mayBePHPSource reports whether the file's name is that of a script or of a copy of one: any extension
// is a PHP extension, ignoring case and trailing non-letters, as in UP.PHP, a.php7, a.php.bak and a.php~.
// Assets are excepted, such as mode.php.js, and so is "inc" as a word, as in Acme.Inc.zip.
func mayBePHPSource(path []byte) bool {
	var buffer [maxNameLength]byte
	rest := appendLowerName(buffer[:0], path)
	last := getExtension(rest)
	if assetExtensions[string(last)] {
		return false
	}
	lastLetters := takeLeadingLetters(last)
	isCopy := len(lastLetters) == 0 || copyExtensions[string(lastLetters)]
	for {
		var found bool
		if _, rest, found = bytes.Cut(rest, []byte(".")); !found {
			return false
		}
		letters := takeLeadingLetters(rest)
		if phpExtensions[string(letters)] && (string(letters) != "inc" || isCopy || len(rest) == len(last)) {
			return true
		}
	}
}

func takeLeadingLetters(text []byte) []byte {
	for i, c := range text {
		if lower := c | 0x20; lower < 'a' || lower > 'z' {
			return text[:i]
		}
	}
	return text
}
