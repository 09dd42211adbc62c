package static

import (
	"path/filepath"
	"strings"
)

// contentTypes is built in, so that a site behaves the same on every machine.
// It names no charset: a page's own declaration decides, as behind nginx.
var contentTypes = map[string]string{
	".css":  "text/css",
	".csv":  "text/csv",
	".htm":  "text/html",
	".html": "text/html",
	".ics":  "text/calendar",
	".js":   "text/javascript",
	".md":   "text/markdown",
	".mjs":  "text/javascript",
	".txt":  "text/plain",
	".vcf":  "text/vcard",
	".vtt":  "text/vtt",
	".xml":  "text/xml",

	".atom":        "application/atom+xml",
	".geojson":     "application/geo+json",
	".json":        "application/json",
	".jsonld":      "application/ld+json",
	".kml":         "application/vnd.google-earth.kml+xml",
	".map":         "application/json",
	".rss":         "application/rss+xml",
	".wasm":        "application/wasm",
	".webmanifest": "application/manifest+json",
	".xhtml":       "application/xhtml+xml",
	".xsl":         "application/xslt+xml",
	".xslt":        "application/xslt+xml",
	".yaml":        "application/yaml",
	".yml":         "application/yaml",

	".apng": "image/apng",
	".avif": "image/avif",
	".bmp":  "image/bmp",
	".gif":  "image/gif",
	".heic": "image/heic",
	".ico":  "image/x-icon",
	".jpeg": "image/jpeg",
	".jpg":  "image/jpeg",
	".jxl":  "image/jxl",
	".png":  "image/png",
	".svg":  "image/svg+xml",
	".tif":  "image/tiff",
	".tiff": "image/tiff",
	".webp": "image/webp",

	".eot":   "application/vnd.ms-fontobject",
	".otf":   "font/otf",
	".ttf":   "font/ttf",
	".woff":  "font/woff",
	".woff2": "font/woff2",

	".aac":  "audio/aac",
	".flac": "audio/flac",
	".m4a":  "audio/mp4",
	".mid":  "audio/midi",
	".mp3":  "audio/mpeg",
	".oga":  "audio/ogg",
	".ogg":  "audio/ogg",
	".opus": "audio/ogg",
	".wav":  "audio/wav",

	".3gp":  "video/3gpp",
	".avi":  "video/x-msvideo",
	".flv":  "video/x-flv",
	".m3u8": "application/vnd.apple.mpegurl",
	".m4s":  "video/iso.segment",
	".m4v":  "video/mp4",
	".mkv":  "video/x-matroska",
	".mov":  "video/quicktime",
	".mp4":  "video/mp4",
	".mpd":  "application/dash+xml",
	".mpeg": "video/mpeg",
	".mpg":  "video/mpeg",
	".ogv":  "video/ogg",
	".ts":   "video/mp2t",
	".webm": "video/webm",
	".wmv":  "video/x-ms-wmv",

	".doc":  "application/msword",
	".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
	".epub": "application/epub+zip",
	".odp":  "application/vnd.oasis.opendocument.presentation",
	".ods":  "application/vnd.oasis.opendocument.spreadsheet",
	".odt":  "application/vnd.oasis.opendocument.text",
	".pdf":  "application/pdf",
	".ppt":  "application/vnd.ms-powerpoint",
	".pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
	".rtf":  "application/rtf",
	".xls":  "application/vnd.ms-excel",
	".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",

	".7z":  "application/x-7z-compressed",
	".apk": "application/vnd.android.package-archive",
	".bz2": "application/x-bzip2",
	".gz":  "application/gzip",
	".jar": "application/java-archive",
	".rar": "application/vnd.rar",
	".tar": "application/x-tar",
	".tgz": "application/gzip",
	".xz":  "application/x-xz",
	".zip": "application/zip",
	".zst": "application/zstd",
}

func getContentType(filename string) string {
	if mediaType, ok := contentTypes[strings.ToLower(filepath.Ext(filename))]; ok {
		return mediaType
	}
	return "application/octet-stream"
}
