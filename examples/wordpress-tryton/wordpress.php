<?php

/**
 * Does what WordPress's own pages do, through its functions.
 *
 *   wordpress.php install
 *   wordpress.php add|edit EMAIL [FIELD=VALUE...]
 *   wordpress.php show|delete|reset-and-log-in EMAIL
 */

declare(strict_types=1);

const COLUMNS = ['name' => 'display_name', 'email' => 'user_email'];
const META_KEYS = [
    'phone' => 'billing_phone',
    'street' => 'billing_address_1',
    'city' => 'billing_city',
    'postcode' => 'billing_postcode',
    'country' => 'billing_country',
];

function fail(string|WP_Error $cause): never
{
    fwrite(STDERR, 'WordPress: ' . (is_string($cause) ? $cause : $cause->get_error_message()) . "\n");
    exit(1);
}

function orFail(mixed $result): mixed
{
    return is_wp_error($result) ? fail($result) : $result;
}

/** Stands in for wp-config.php. Nothing is mailed, fetched, updated or scheduled. */
function configure(bool $isInstalling): void
{
    $url = parse_url(getenv('WORDPRESS_OWNER_URL'));
    define('ABSPATH', getenv('MORHUB_TEST_APPLICATIONS') . '/wordpress/');
    define('DB_HOST', "$url[host]:$url[port]");
    define('DB_USER', $url['user']);
    define('DB_PASSWORD', $url['pass']);
    define('DB_NAME', ltrim($url['path'], '/'));
    define('DB_CHARSET', 'utf8mb4');
    define('WP_CONTENT_DIR', getcwd());
    define('WP_SITEURL', 'http://blog.example.test');
    define('WP_INSTALLING', $isInstalling);
    define('WP_HTTP_BLOCK_EXTERNAL', true);
    define('AUTOMATIC_UPDATER_DISABLED', true);
    define('DISABLE_WP_CRON', true);
    $_SERVER['HTTP_HOST'] = 'blog.example.test';

    require_once ABSPATH . 'wp-includes/plugin.php';
    add_filter('pre_wp_mail', fn (): bool => true);
    // WP_HTTP_BLOCK_EXTERNAL still lets the site call itself.
    add_filter('pre_http_request', fn (): WP_Error => new WP_Error('blocked', 'HTTP is turned off'));
    add_filter('wp_die_handler', fn (): string => 'fail');
}

function find(string $email): WP_User
{
    return get_user_by('email', $email) ?: fail("no user has the address $email");
}

/**
 * @param list<string> $settings each FIELD=VALUE
 * @return array<string, mixed> as wp_insert_user() and wp_update_user() take it
 */
function userData(array $settings): array
{
    $data = [];
    foreach ($settings as $setting) {
        [$field, $value] = explode('=', $setting, 2);
        if (isset(COLUMNS[$field])) {
            $data[COLUMNS[$field]] = $value;
        } else {
            $data['meta_input'][META_KEYS[$field]] = $value;
        }
    }
    return wp_slash($data);
}

function describe(WP_User $user): string
{
    return implode('|', array_map($user->get(...), COLUMNS + META_KEYS));
}

/** Follows "Lost your password?", and returns the roles of the user who then logs in. */
function resetAndLogIn(string $email): string
{
    $password = wp_generate_password();
    if (!is_wp_error(wp_authenticate($email, $password))) {
        fail('a password was accepted before it was set');
    }
    $user = find($email);
    $key = orFail(get_password_reset_key($user));
    reset_password(orFail(check_password_reset_key($key, $user->user_login)), $password);
    $user = orFail(wp_authenticate($email, $password));
    return $user->has_cap('read') ? implode(',', $user->roles) : fail("$email may not read the site");
}

[, $command, $email] = $argv + [2 => ''];
$settings = array_slice($argv, 3);

// WordPress must be loaded in the global scope.
configure($command === 'install');
$table_prefix = 'wp_';
require ABSPATH . 'wp-settings.php';
require_once ABSPATH . 'wp-admin/includes/upgrade.php';

match ($command) {
    'install' => wp_install('Blog', 'admin', 'admin@example.test', false, '', wp_generate_password()),
    'add' => orFail(wp_insert_user(
        ['user_login' => $email, 'user_email' => $email, 'user_pass' => wp_generate_password()] + userData($settings)
    )),
    'edit' => orFail(wp_update_user(['ID' => find($email)->ID] + userData($settings))),
    'show' => print describe(find($email)) . "\n",
    'delete' => wp_delete_user(find($email)->ID) || fail("$email was not deleted"),
    'reset-and-log-in' => print resetAndLogIn($email) . "\n",
};
