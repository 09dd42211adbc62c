<?php
// The smallest application that goes through Laravel's own kernel and router.
require 'Illuminate/autoload.php';

use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Foundation\{Application, Exceptions\Handler, Http\Kernel};
use Illuminate\Http\Request;

$app = new Application(dirname(__DIR__));
$app->singleton(ExceptionHandler::class, Handler::class);

$router = $app['router'];
$router->get('/login', fn () => 'form');
$router->post('/login', fn () => 'login');
$router->delete('/posts/{id}', fn () => 'delete');
$router->get('/posts/{id}', fn (Request $request, $id) => "post $id page {$request->query('page')} at {$request->root()}");

$app->make(Kernel::class)->handle(Request::capture())->send();
