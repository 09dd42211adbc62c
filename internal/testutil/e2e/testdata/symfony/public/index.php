<?php
// The smallest application that goes through Symfony's own kernel and router.
require 'Symfony/Bundle/FrameworkBundle/autoload.php';

use Symfony\Bundle\FrameworkBundle\{FrameworkBundle, Kernel\MicroKernelTrait};
use Symfony\Component\DependencyInjection\Loader\Configurator\ContainerConfigurator;
use Symfony\Component\HttpFoundation\{Request, Response};
use Symfony\Component\HttpKernel\Kernel;
use Symfony\Component\Routing\Loader\Configurator\RoutingConfigurator;

class App extends Kernel
{
    use MicroKernelTrait;

    public function getProjectDir(): string { return dirname(__DIR__); }

    public function registerBundles(): iterable { yield new FrameworkBundle(); }

    private function configureContainer(ContainerConfigurator $container): void
    {
        $container->extension('framework', ['secret' => 'test', 'http_method_override' => true]);
    }

    private function configureRoutes(RoutingConfigurator $routes): void
    {
        $routes->add('form', '/login')->methods(['GET'])->controller('kernel::name');
        $routes->add('login', '/login')->methods(['POST'])->controller('kernel::name');
        $routes->add('delete', '/posts/{id}')->methods(['DELETE'])->controller('kernel::name');
        $routes->add('post', '/posts/{id}')->methods(['GET'])->controller('kernel::post');
    }

    public function name(string $_route): Response { return new Response($_route); }

    public function post(Request $request, string $id): Response
    {
        return new Response("post $id page {$request->query->get('page')} at " . $request->getSchemeAndHttpHost() . $request->getBaseUrl());
    }
}

(new App('prod', false))->handle(Request::createFromGlobals())->send();
