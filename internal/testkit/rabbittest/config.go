package rabbittest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	user = "holdfast"
	// password is unlike any other text, so that tests can search output for it.
	password = "s3cret-Zq7xKw9vTm"

	dataDir     = "data"
	configFile  = "rabbitmq.conf"
	pluginsFile = "enabled_plugins"
	pluginsDir  = "plugins"

	basePlugin = "rabbitmq_auth_mechanism_ssl" // every node enables it
)

type ports struct{ amqp, tls, dist, epmd, http int }

func (n *Node) writeConfig(opts Options) error {
	extra, plugins := opts.Config, append([]string{basePlugin}, opts.Plugins...)
	if opts.Management {
		if err := reserve(&n.ports.http); err != nil {
			return err
		}
		extra = fmt.Sprintf("management.tcp.ip = 127.0.0.1\nmanagement.tcp.port = %d\n%s", n.ports.http, extra)
		plugins = append(plugins, "rabbitmq_management")
	}
	config := fmt.Sprintf(`listeners.tcp.1 = %s
listeners.ssl.1 = %s
distribution.listener.interface = 127.0.0.1
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = AMQPLAIN
auth_mechanisms.3 = EXTERNAL
default_user = %s
default_pass = %s
default_user_tags.administrator = true
disk_free_limit.absolute = 1MB
%s
`, n.Addr(), n.TLSAddr(), n.certs.CAFile, n.certs.ServerCertFile, n.certs.ServerKeyFile, user, password, extra)

	return errors.Join(
		os.WriteFile(n.path(configFile), []byte(config), 0o600),
		os.WriteFile(n.path(pluginsFile), []byte("["+strings.Join(plugins, ",")+"].\n"), 0o600),
		n.linkPlugins(len(plugins) > 1),
	)
}

// linkPlugins gives the node its own directory of plugins, with or without the optional ones. RabbitMQ reads
// the modules of every plugin there, enabled or not, and the optional ones take half of its start.
func (n *Node) linkPlugins(withOptional bool) error {
	installed, err := filepath.Abs(filepath.Join(n.scripts, "..", "plugins"))
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(installed)
	if err != nil {
		return err
	}
	errs := []error{os.Mkdir(n.path(pluginsDir), 0o700)}
	for _, entry := range entries {
		name, _, _ := strings.Cut(entry.Name(), "-")
		optional := strings.HasPrefix(name, "rabbitmq_") && name != "rabbitmq_prelaunch" && name != basePlugin
		if withOptional || !optional {
			errs = append(errs, os.Symlink(filepath.Join(installed, entry.Name()), filepath.Join(n.path(pluginsDir), entry.Name())))
		}
	}
	return errors.Join(errs...)
}

// environ is the whole environment of the node's processes. Only PATH is
// inherited, so that the settings of a RabbitMQ on this machine stay out.
func (n *Node) environ() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + n.box.Dir(), // holds the Erlang cookie
		"TMPDIR=" + n.box.Dir(),
		"LANG=C.UTF-8",

		"RABBITMQ_NODENAME=" + n.name(),
		"RABBITMQ_CONFIG_FILE=" + n.path(configFile),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + n.path(pluginsFile),
		"RABBITMQ_PLUGINS_DIR=" + n.path(pluginsDir),
		"RABBITMQ_MNESIA_BASE=" + n.path(dataDir),
		"RABBITMQ_LOG_BASE=" + n.path(""),
		"RABBITMQ_LOGS=-",
		// Neither file exists; naming them hides those under /etc.
		"RABBITMQ_CONF_ENV_FILE=" + n.path("rabbitmq-env.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + n.path("advanced.config"),

		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(n.ports.epmd),
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(n.ports.dist),
		// By default, all rabbitmqctl runs on a machine share eleven ports.
		"RABBITMQ_CTL_DIST_PORT_MIN=0",
		"RABBITMQ_CTL_DIST_PORT_MAX=0",
		// These reach every VM: the node, the helper that it runs at boot, and
		// rabbitmqctl. None may start an epmd, listen beyond loopback, or busy-wait.
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}" +
			" +sbwt none +sbwtdcpu none +sbwtdio none",
		// Nodes side by side would otherwise pin their schedulers to the same cores.
		"RABBITMQ_SCHEDULER_BIND_TYPE=u",
		"ERL_CRASH_DUMP_SECONDS=0",
		// RabbitMQ 3.10 reserves file handles for each quorum queue. It may take its limit for 1,024 whatever the
		// system's is, and then stops accepting connections at under 200 queues.
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-rabbit file_handles_high_watermark 100000",
		// Makes rabbitmq-server exec the VM, so that our child is the broker itself.
		"RUNNING_UNDER_SYSTEMD=true",
	}
}
