package docroot

import (
	"bytes"
	"errors"
	"strings"

	"gateway/internal/transport/httpmsg"
)

// errPrivate means that a file exists, but is not served because of its name.
var errPrivate = errors.New("the name is that of a private file; to serve it, add its path to the upstream's expose")

func newNameSet(lists ...string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(strings.Join(lists, " ")) {
		set[name] = true
	}
	return set
}

const (
	backupExtensionList  = "bak bak1 bak2 bk bkp backup old orig original save saved swp swo tmp temp rej copy dist default sample disabled dpkg-old dpkg-dist rpmsave rpmnew"
	archiveExtensionList = "gz bz2 xz zst lz4 br zip tar tgz 7z rar"
)

var (
	archiveExtensions = newNameSet(archiveExtensionList)
	privateExtensions = newNameSet(
		backupExtensionList,
		"log",
		"sql mysql pgsql psql dump sqlite sqlite3 sqlitedb db db3 s3db mdb accdb rdb ibd myd frm wpress",
		"db-wal db-shm db-journal sqlite-wal sqlite-shm sqlite-journal sqlite3-wal sqlite3-shm sqlite3-journal",
		"pem key p8 p12 pfx jks keystore ppk kdbx htpasswd",
		"ini conf cnf cfg env neon",
		"lock tf tfvars tfstate dockerfile",
	)
	privateNames = newNameSet(
		"error_log access_log php_errorlog php_error_log nohup.out",
		"id_rsa id_dsa id_ecdsa id_ed25519 authorized_keys htpasswd auth.json credentials.json secrets.json service-account.json",
		"composer.json installed.json package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml bun.lockb bower.json gemfile pipfile",
		"dockerfile containerfile compose.yml compose.yaml makefile vagrantfile procfile jenkinsfile caddyfile web.config",
		"phpunit.xml phpcs.xml wp-cli.yml deploy.yml deploy.yaml appspec.yml buildspec.yml bitbucket-pipelines.yml azure-pipelines.yml",
		"parameters.yml parameters.yaml database.yml databases.yml secrets.yml secrets.yaml services.yml services.yaml",
	)
)

// maxNameLength is NAME_MAX, so no existing file has a longer name.
const maxNameLength = 255

// appendLowerName appends the last segment of path, with ASCII letters in lower case.
func appendLowerName(dst, path []byte) []byte {
	return httpmsg.AppendLowerASCII(dst, path[bytes.LastIndexByte(path, '/')+1:])
}

// isPrivateFile reports whether path is named like a log, a database, a backup copy, a key,
// a configuration file or a manifest, also if it is compressed or rotated.
func isPrivateFile(path []byte) bool {
	var buffer [maxNameLength]byte
	name := appendLowerName(buffer[:0], path)
	isPublishedKey := bytes.HasPrefix(path, []byte("/.well-known/")) && bytes.HasSuffix(name, []byte(".pem"))
	if isPublishedKey || assetExtensions[string(getExtension(name))] {
		return false
	}
	if bytes.HasSuffix(name, []byte("~")) || bytes.HasPrefix(name, []byte("#")) && bytes.HasSuffix(name, []byte("#")) {
		return true
	}
	for isArchive := false; ; {
		extension := getExtension(name)
		if isPrivateName(name) || isArchive && isBackupArchiveName(name) {
			return true
		}
		// Rotation appends a number or a date: app.log.1, app.log-20260101. A version, as in tool.1.2.zip, is removed too.
		if unrotated := bytes.TrimRight(name, "0123456789.-_"); archiveExtensions[string(extension)] {
			name, isArchive = name[:len(name)-len(extension)-1], true
		} else if len(unrotated) < len(name) {
			name = unrotated
		} else {
			return false
		}
	}
}

func isPrivateName(name []byte) bool {
	extension := getExtension(name)
	isYAML := string(extension) == "yml" || string(extension) == "yaml"
	return privateExtensions[string(extension)] || privateNames[string(name)] ||
		isYAML && bytes.HasPrefix(name, []byte("docker-compose")) || bytes.HasPrefix(name, []byte("dockerfile.")) ||
		bytes.HasPrefix(name, []byte("wp-config.")) || string(name) == "wp-config"
}

var backupArchiveNames = newNameSet("backup backups dump db database www wwwroot public_html htdocs httpdocs")

// isBackupArchiveName reports whether stem, the name of an archive without its extensions, is that of a site's backup.
func isBackupArchiveName(stem []byte) bool {
	return backupArchiveNames[string(stem)] || bytes.HasSuffix(stem, []byte("-backup")) || bytes.HasSuffix(stem, []byte("_backup"))
}

// getExtension returns the text after the last dot, which is empty if there is none.
func getExtension(name []byte) []byte {
	if dot := bytes.LastIndexByte(name, '.'); dot >= 0 {
		return name[dot+1:]
	}
	return nil
}
